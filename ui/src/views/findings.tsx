// What makes the program slow, each with a way to its evidence.
import type { JSX } from "preact";
import { plain, where } from "../format";
import { Ask, type Props } from "../parts";
import { link, type State } from "../state";
import { snap } from "../timeline";
import type { Diagnosis, Finding } from "../types";

/** Where a finding's evidence is, and what to call the way there. */
function evidence({ run, state }: Props, finding: Finding): [string, State] {
  const base: State = { ...state, subject: finding.subject, search: "", zoom: [], weight: "cpu", inverted: false };
  const during = finding.from_ns !== null && finding.to_ns !== null && snap(run, [finding.from_ns, finding.to_ns]);
  const there = { ...base, range: during || state.range, tids: finding.tid === null ? state.tids : [finding.tid] };
  switch (finding.view) {
    case "annotate":
      return ["See the instructions", { ...base, view: "source" }];
    case "callers":
    case "tree":
      return ["See its callers and callees", { ...base, view: "callers" }];
    case "stalls":
      return ["See the longest freeze", { ...there, view: "flame", weight: "wall" }];
    case "cores":
    case "threads":
      return ["See the threads", { ...there, view: "threads" }];
    case "uarch":
      return ["See the counters", { ...base, view: "counters" }];
    case "gc":
      return ["See the pauses", { ...base, view: "gc" }];
    case "deadlocks":
      return ["See the threads' stacks", { ...base, view: "locks" }];
    default:
      return [`See the ${finding.view}`, { ...base, view: finding.view, search: finding.function }];
  }
}

function stake({ kind, impact }: Finding): string {
  const share = `${Math.round(100 * impact)}%`;
  return kind === "deadlock"
    ? "the run never ends"
    : kind === "leak"
      ? `${share} of the heap`
      : `up to ${share} of the run`;
}

function Card(props: Props & { finding: Finding }): JSX.Element {
  const { finding, state } = props;
  const [label, target] = evidence(props, finding);
  const inFlame = link({ ...state, view: "flame", search: finding.function, zoom: [] });
  return (
    <li style={{ "--share": `${100 * finding.impact}%` }}>
      <h2>
        {finding.title} <span>{stake(finding)}</span>
        <small class={finding.basis}>{finding.basis}</small>
      </h2>
      <p class="place" title={plain(finding.function)}>
        <span class="where">{plain(where(finding))}</span> {plain(finding.function)}
      </p>
      {finding.source !== null && <pre>{plain(finding.source)}</pre>}
      <p>{plain(finding.evidence)}</p>
      <p>
        <b>Try:</b> {plain(finding.advice)}
      </p>
      <p class="ways">
        <a href={link(target)}>{label} →</a>
        <a href={inFlame}>Find it in the flame graph →</a>
      </p>
    </li>
  );
}

export function Findings(props: Props): JSX.Element {
  return (
    <Ask<Diagnosis> {...props} resource="findings">
      {({ rows, verdict, hints }) => (
        <div class="scroll findings">
          {verdict && (
            <p class="verdict">
              {verdict} <a href={link({ ...props.state, view: "flame" })}>See where the time goes →</a>
            </p>
          )}
          <ol>
            {rows.map((finding, nth) => (
              <Card key={nth} {...props} finding={finding} />
            ))}
          </ol>
          {[...hints, ...props.run.warnings].map((note) => (
            <p class="note" key={note}>
              {plain(note)}
            </p>
          ))}
        </div>
      )}
    </Ask>
  );
}
