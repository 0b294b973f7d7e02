//! A function's instructions, as basic blocks and loops. Instructions, blocks and loops go by their positions.

use std::ops::Range;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use whyslow_binary::arch;
use whyslow_binary::instruction::{Core, Flow, Instruction, Kind};
use whyslow_profile::{Code, FunctionId, ModuleId};

/// A tangle of jumps peels into one loop for each block. Real nests are shallower than this.
const DEEPEST_LOOP: usize = 8;
/// Each computed jump may lead to each block that nothing else leads to. Beyond this many pairs they are left apart.
const MOST_GUESSED_EDGES: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) instructions: Range<usize>,
    pub(crate) successors: Vec<usize>,
    pub(crate) predecessors: Vec<usize>,
    /// The innermost loop that it is in.
    pub(crate) in_loop: Option<usize>,
}

impl Block {
    pub(crate) fn last(&self) -> usize {
        self.instructions.end - 1
    }
}

pub(crate) struct Loop {
    /// Sorted, with those of inner loops.
    pub(crate) blocks: Vec<usize>,
    /// Where it is entered.
    pub(crate) header: usize,
    /// The loop around it, which is always an earlier one.
    pub(crate) parent: Option<usize>,
    /// 1 for an outermost loop.
    pub(crate) depth: usize,
}

pub(crate) struct Listing<'a> {
    pub(crate) module: ModuleId,
    pub(crate) function: FunctionId,
    pub(crate) pieces: Vec<&'a Code>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) loops: Vec<Loop>,
    pub(crate) block_of: Vec<usize>,
    /// The instructions' addresses again, close together for searching.
    addresses: Vec<u64>,
}

impl<'a> Listing<'a> {
    /// `pieces` are in order of address, and there is at least one.
    pub(crate) fn new(module: ModuleId, pieces: Vec<&'a Code>, core: &Core) -> Self {
        let mut instructions: Vec<Instruction> =
            Vec::with_capacity(pieces.iter().map(|code| code.bytes.len() / 3).sum());
        pieces.iter().for_each(|code| instructions.extend(arch::instructions(&code.bytes, code.start, core)));
        let function = pieces[0].function;
        let mut listing = Self {
            module,
            function,
            pieces,
            addresses: instructions.iter().map(|instruction| instruction.address).collect(),
            instructions,
            blocks: Vec::new(),
            loops: Vec::new(),
            block_of: Vec::new(),
        };
        listing.split();
        listing.link();
        listing.find_loops();
        listing
    }

    /// The instruction that holds `address`.
    pub(crate) fn at(&self, address: u64) -> Option<usize> {
        let at = self.addresses.partition_point(|&start| start <= address).checked_sub(1)?;
        (address < self.instructions[at].end()).then_some(at)
    }

    pub(crate) fn starts_piece(&self, at: usize) -> bool {
        self.pieces.binary_search_by_key(&self.instructions[at].address, |code| code.start).is_ok()
    }

    /// Whether calls arrive here. A piece that the compiler set aside as cold is reached by jumps instead.
    pub(crate) fn is_entry(&self, at: usize) -> bool {
        let block = &self.blocks[self.block_of[at]];
        let is_inside_loop = |&from: &usize| block.in_loop.is_some_and(|it| self.is_in(from, it));
        self.starts_piece(at) && block.predecessors.iter().all(is_inside_loop)
    }

    pub(crate) fn is_in(&self, block: usize, a_loop: usize) -> bool {
        self.loops[a_loop].blocks.binary_search(&block).is_ok()
    }

    pub(crate) fn depth(&self, block: usize) -> usize {
        self.blocks[block].in_loop.map_or(0, |it| self.loops[it].depth)
    }

    /// A block's instructions that do something.
    pub(crate) fn working(&self, block: usize) -> impl DoubleEndedIterator<Item = usize> + '_ {
        self.blocks[block].instructions.clone().filter(|&at| self.instructions[at].kind != Kind::Padding)
    }

    fn split(&mut self) {
        let mut starts = vec![false; self.instructions.len()];
        self.pieces.iter().filter_map(|code| self.at(code.start)).for_each(|at| starts[at] = true);
        for (at, instruction) in self.instructions.iter().enumerate() {
            if let Some(target) = instruction.flow.target().and_then(|target| self.at(target)) {
                starts[target] = true;
            }
            let ends_block = instruction.flow != Flow::Next && !instruction.flow.is_call();
            // The padding after a jump never runs: what follows it is a block of its own, such as a switch's case.
            let is_padding = |at: &usize| self.instructions[*at].kind == Kind::Padding;
            let rest = at + 1..starts.len();
            let after_padding = (!instruction.flow.goes_on()).then(|| rest.clone().find(|at| !is_padding(at)));
            rest.take(usize::from(ends_block)).chain(after_padding.flatten()).for_each(|at| starts[at] = true);
        }
        for (at, starts) in starts.into_iter().enumerate() {
            match self.blocks.last_mut() {
                Some(block) if !starts => block.instructions.end = at + 1,
                _ => self.blocks.push(Block { instructions: at..at + 1, ..Block::default() }),
            }
            self.block_of.push(self.blocks.len() - 1);
        }
    }

    fn connect(&mut self, from: usize, to: usize) {
        self.blocks[from].successors.push(to);
        self.blocks[to].predecessors.push(from);
    }

    fn link(&mut self) {
        let mut computed = Vec::new();
        for block in 0..self.blocks.len() {
            let (first, last) = (self.blocks[block].instructions.start, self.blocks[block].last());
            let flow = self.instructions[last].flow;
            let is_dead_padding = self.working(block).next().is_none()
                && !self.starts_piece(first)
                && self.blocks[block].predecessors.is_empty();
            let next = (flow.goes_on() && !is_dead_padding && last + 1 < self.instructions.len()).then_some(last + 1);
            let next = next.filter(|&next| !self.starts_piece(next));
            let target = flow.target().and_then(|target| self.at(target)).filter(|&target| Some(target) != next);
            next.into_iter().chain(target).for_each(|to| self.connect(block, self.block_of[to]));
            computed.extend((flow == Flow::IndirectJump).then_some(block));
        }
        // Jump tables are data, which a recording does not have.
        let is_orphan = |&block: &usize| {
            self.blocks[block].predecessors.is_empty()
                && !self.starts_piece(self.blocks[block].instructions.start)
                && self.working(block).next().is_some()
        };
        let orphans: Vec<usize> = (0..self.blocks.len()).filter(is_orphan).collect();
        if computed.len() * orphans.len() <= MOST_GUESSED_EDGES {
            computed.iter().for_each(|&from| orphans.iter().for_each(|&to| self.connect(from, to)));
        }
    }

    /// The largest sets of blocks in `region`, which is sorted, that all lead to each other.
    fn cycles(&self, region: &[usize]) -> Vec<Vec<usize>> {
        let edges = region.iter().zip(0..).flat_map(|(&block, from)| {
            self.blocks[block]
                .successors
                .iter()
                .filter_map(move |to| Some((from, region.binary_search(to).ok()? as u32)))
        });
        let graph: DiGraph<(), ()> = DiGraph::from_edges(edges);
        let is_cycle = |nodes: &Vec<NodeIndex>| nodes.len() > 1 || graph.contains_edge(nodes[0], nodes[0]);
        let blocks = |nodes: Vec<NodeIndex>| nodes.into_iter().map(|node| region[node.index()]).collect();
        kosaraju_scc(&graph).into_iter().filter(is_cycle).map(blocks).collect()
    }

    /// A loop is a set of blocks that all lead to each other. Its inner loops are what remains of that without its header.
    fn find_loops(&mut self) {
        let mut regions: Vec<(Vec<usize>, Option<usize>)> = vec![((0..self.blocks.len()).collect(), None)];
        while let Some((region, parent)) = regions.pop() {
            let mut components = self.cycles(&region);
            components.iter_mut().for_each(|blocks| blocks.sort_unstable());
            components.sort();
            for blocks in components {
                let is_entered = |&block: &usize| {
                    self.blocks[block].predecessors.iter().any(|from| blocks.binary_search(from).is_err())
                };
                let header = blocks.iter().copied().find(is_entered).unwrap_or(blocks[0]);
                let (id, depth) = (self.loops.len(), parent.map_or(1, |parent| self.loops[parent].depth + 1));
                blocks.iter().for_each(|&block| self.blocks[block].in_loop = Some(id));
                if depth < DEEPEST_LOOP {
                    regions.push((blocks.iter().copied().filter(|&block| block != header).collect(), Some(id)));
                }
                self.loops.push(Loop { blocks, header, parent, depth });
            }
        }
    }
}
