// The call tree and its weights. Rust decides what the tree is and what each cell weighs; here they are only summed.
import { isOffline, json, load, parametersOf } from "./data";
import type { Filter } from "./state";
import type { Label, Run, Weight } from "./types";

/** Reads a typed array where the index is known to be inside it. */
function at(array: ArrayLike<number>, index: number): number {
  return array[index] as number;
}

// An engine optimises a function for the kinds of array that it has seen, so the large ones each have their own.
function word(array: Uint32Array, index: number): number {
  return array[index] as number;
}

function real(array: Float64Array, index: number): number {
  return array[index] as number;
}

/** Node 0 is the root, and a parent comes before its children. */
export interface Tree {
  labels: Label[];
  parents: Uint32Array;
  functions: Uint32Array;
  /** 1 where no caller of the node is the same function, so that recursion counts once. */
  outermost: Uint8Array;
  firstChild: Uint32Array;
  nextSibling: Uint32Array;
}

async function loadTree(): Promise<Tree> {
  const nodes = load("nodes").then((response) => response.arrayBuffer());
  const [labels, bytes] = await Promise.all([json<Label[]>("labels"), nodes]);
  const count = bytes.byteLength / 9;
  const parents = new Uint32Array(bytes, 0, count);
  const [firstChild, nextSibling] = [new Uint32Array(count), new Uint32Array(count)];
  for (let node = count - 1; node > 0; node--) {
    nextSibling[node] = word(firstChild, word(parents, node));
    firstChild[word(parents, node)] = node;
  }
  const [functions, outermost] = [new Uint32Array(bytes, 4 * count, count), new Uint8Array(bytes, 8 * count)];
  return { labels, parents, functions, outermost, firstChild, nextSibling };
}

let tree: Promise<Tree> | undefined;
const embeddedCells = new Map<string, Promise<ArrayBuffer>>();

/** Starts on the tree before any view needs it. */
export function prepare(): Promise<Tree> {
  tree ??= loadTree();
  return tree;
}

/** A server sums the cells that the filter keeps. An offline file has them all, by thread and bucket. */
function cells(run: Run, weight: Weight, filter: Filter): Promise<ArrayBuffer[]> {
  const get = (name: string): Promise<ArrayBuffer> =>
    load(name, { weight, ...parametersOf(filter) }).then((response) => response.arrayBuffer());
  const part = (name: string): Promise<ArrayBuffer> => {
    const known = embeddedCells.get(name) ?? get(`cells/${name}`);
    embeddedCells.set(name, known);
    return known;
  };
  const parts = run.weights.find((it) => it.weight === weight)?.parts ?? [];
  return Promise.all(isOffline ? parts.map(part) : [get("cells")]);
}

export interface Weighed {
  tree: Tree;
  weight: Weight;
  self: Float64Array;
  total: Float64Array;
  /** The part of `self` whose stack is inferred. */
  inferred: Float64Array;
  all: number;
}

function withCallees({ parents }: Tree, self: Float64Array): Float64Array {
  const total = self.slice();
  for (let node = total.length - 1; node > 0; node--) {
    total[word(parents, node)] = real(total, word(parents, node)) + real(total, node);
  }
  return total;
}

export async function weigh(run: Run, weight: Weight, filter: Filter): Promise<Weighed> {
  const [tree, parts] = await Promise.all([prepare(), cells(run, weight, filter)]);
  const [self, inferred] = [new Float64Array(tree.parents.length), new Float64Array(tree.parents.length)];
  const isKept = run.threads.map((it) => !isOffline || filter.tids.length === 0 || filter.tids.includes(it.tid));
  const bucket = (time: number): number => Math.ceil((time - run.from_ns) / run.bucket_ns);
  const [first, end] = isOffline && filter.range ? [bucket(filter.range[0]), bucket(filter.range[1])] : [0, Infinity];
  for (const bytes of parts) {
    const count = bytes.byteLength / 19;
    const [weights, nodes] = [new Float64Array(bytes, 0, count), new Uint32Array(bytes, 8 * count, count)];
    const [threads, buckets] = [new Uint32Array(bytes, 12 * count, count), new Uint16Array(bytes, 16 * count, count)];
    const guesses = new Uint8Array(bytes, 18 * count);
    for (let cell = 0; cell < count; cell++) {
      if (isKept[word(threads, cell)] && at(buckets, cell) >= first && at(buckets, cell) < end) {
        const node = word(nodes, cell);
        self[node] = real(self, node) + real(weights, cell);
        inferred[node] = real(inferred, node) + real(weights, cell) * at(guesses, cell);
      }
    }
  }
  const total = withCallees(tree, self);
  return { tree, weight, self, total, inferred, all: real(total, 0) };
}

export interface Sums {
  id: number;
  label: Label;
  self: number;
  total: number;
  inferred: { self: number; total: number };
}

/** Each function that has any weight. */
export function byFunction({ tree, self, total, inferred }: Weighed): Sums[] {
  const sums = tree.labels.map((label, id) => ({ id, label, self: 0, total: 0, inferred: { self: 0, total: 0 } }));
  const inferredTotal = withCallees(tree, inferred);
  for (let node = 1; node < total.length; node++) {
    const sum = real(total, node) > 0 ? sums[word(tree.functions, node)] : undefined;
    if (sum) {
      sum.self += real(self, node);
      sum.inferred.self += real(inferred, node);
      sum.inferred.total += real(inferredTotal, node) * at(tree.outermost, node);
      sum.total += real(total, node) * at(tree.outermost, node);
    }
  }
  return sums.filter((sum) => sum.total > 0 && !sum.label.is_marker);
}

/** A function reached by one path. Its branches are worked out when they are first asked for, heaviest first. */
export interface Branch {
  id: number;
  self: number;
  total: number;
  branches(): Branch[];
}

/** Nodes, each with the weight that it brings. */
interface Members {
  nodes: number[];
  weights: number[];
}

type Grow = (members: Members, add: (node: number, weight: number) => void) => void;

function branch(weighed: Weighed, id: number, members: Members, grow: Grow, self: (of: Members) => number): Branch {
  let known: Branch[] | undefined;
  const branches = (): Branch[] => {
    const groups = new Map<number, Members>();
    grow(members, (node, weight) => {
      const group = groups.get(word(weighed.tree.functions, node)) ?? { nodes: [], weights: [] };
      group.nodes.push(node);
      group.weights.push(weight);
      groups.set(word(weighed.tree.functions, node), group);
    });
    const all = [...groups].map(([id, group]) => branch(weighed, id, group, grow, self));
    return all.sort((a, b) => b.total - a.total || a.id - b.id);
  };
  const total = members.weights.reduce((sum, weight) => sum + weight, 0);
  return { id, total, self: self(members), branches: () => (known ??= branches()) };
}

function nodesOf({ tree, total }: Weighed, id: number): number[] {
  const nodes: number[] = [];
  for (let node = 1; node < total.length; node++) {
    if (word(tree.functions, node) === id && real(total, node) > 0) nodes.push(node);
  }
  return nodes;
}

/** What a function calls, or without one the whole tree. */
export function callees(weighed: Weighed, id = -1): Branch {
  const { tree, self, total } = weighed;
  const nodes = id < 0 ? [0] : nodesOf(weighed, id).filter((node) => at(tree.outermost, node) === 1);
  const grow: Grow = (members, add) => {
    for (const node of members.nodes) {
      for (let child = word(tree.firstChild, node); child > 0; child = word(tree.nextSibling, child)) {
        if (real(total, child) > 0) add(child, real(total, child));
      }
    }
  };
  const own = (members: Members): number => members.nodes.reduce((sum, node) => sum + real(self, node), 0);
  return branch(weighed, id, { nodes, weights: nodes.map((node) => real(total, node)) }, grow, own);
}

/** Who calls a function, or without one who calls each place where weight is spent. */
export function callers(weighed: Weighed, id = -1): Branch {
  const { tree, self, total } = weighed;
  const climb: Grow = ({ nodes, weights }, add) => {
    for (let nth = 0; nth < nodes.length; nth++) {
      const parent = word(tree.parents, at(nodes, nth));
      if (parent > 0) add(parent, at(weights, nth));
    }
  };
  if (id < 0) {
    const root: Members = { nodes: [0], weights: [weighed.all] };
    const start: Grow = (members, add) => {
      if (members !== root) return climb(members, add);
      for (let node = 1; node < self.length; node++) {
        if (real(self, node) > 0) add(node, real(self, node));
      }
    };
    return branch(weighed, id, root, start, () => 0);
  }
  // In recursion, a weight belongs to the innermost call of the function.
  const weights = new Map(nodesOf(weighed, id).map((node) => [node, real(total, node)]));
  for (const node of weights.keys()) {
    let outer = at(tree.outermost, node) ? 0 : word(tree.parents, node);
    while (outer > 0 && word(tree.functions, outer) !== id) outer = word(tree.parents, outer);
    if (outer > 0) weights.set(outer, (weights.get(outer) ?? 0) - real(total, node));
  }
  return branch(weighed, id, { nodes: [...weights.keys()], weights: [...weights.values()] }, climb, () => 0);
}

/** The weight of the stacks that pass through any function that is marked in `matches`. */
export function matched({ tree, total }: Weighed, matches: boolean[]): number {
  const isInside = new Uint8Array(total.length);
  let sum = 0;
  for (let node = 1; node < total.length; node++) {
    const isOutside = at(isInside, word(tree.parents, node)) === 0;
    isInside[node] = Number(!isOutside || matches[word(tree.functions, node)]);
    sum += isOutside && at(isInside, node) === 1 ? real(total, node) : 0;
  }
  return sum;
}
