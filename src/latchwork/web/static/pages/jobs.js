import { get } from "../api.js";
import { strip } from "../charts.js";
import { atOnce, confirmed } from "../dialogs.js";
import { h } from "../dom.js";
import { absolute, lastLine, number, span, visible } from "../format.js";
import {
  action,
  actions,
  badge,
  card,
  code,
  empty,
  heading,
  listing,
  name,
  table,
  tile,
  troubles,
  when,
} from "../parts.js";
import { href } from "../route.js";
import { pauseButton, subject } from "./queues.js";

const TONES = { done: "ok", failed: "error", crashed: "error", skipped: "warning", missed: "warning" };

export async function jobs({ match }) {
  const { jobs: rows, total } = await get("jobs", { match });
  const none = "No job yet. One appears when a worker that declares it starts.";
  const subtitle = "Each runs once per tick, across all processes.";
  return listing({ title: "Jobs", subtitle, none, match, rows, total, content: (all) => jobTable(all, true) });
}

const nextRun = (one) => (one.next_run ? when(one.next_run) : h("span.zero", one.paused ? "paused" : "none"));
const schedule = (one) => [h("code", one.schedule), one.tz !== "UTC" && h("small", ` ${one.tz}`)];

export const jobTable = (rows, explained) =>
  table(rows, (one) => one.name, [
    ["Job", (one) => subject("job", one, explained), "lead"],
    ["Schedule", schedule, "double"],
    ["Next run", nextRun, "moment"],
    ["Recent outcomes", (one) => strip(one.history, 20), "outcomes"],
    ["", controls, "controls"],
  ]);

function controls(one) {
  const of = { name: one.name };
  const consequence = [name(one.name), " and its history are deleted."];
  const forget = confirmed(
    "Forget",
    consequence,
    "jobs/forget",
    of,
    () => ((location.hash = href("jobs")), "Forgotten."),
  );
  return actions(
    one.declared ? action("Run now", atOnce("jobs/trigger", of, "Triggered.")) : action("Forget", forget),
    pauseButton("jobs", one),
  );
}

export async function job(values) {
  const found = await get("job", { name: values.name });
  const { last_run: last, history } = found;
  return [
    heading(name(found.name), schedule(found), controls(found)),
    found.troubles.length > 0 && h("div.banners", troubles(found.troubles)),
    h(
      "div.tiles",
      tile("Next run", nextRun(found), found.next_run && absolute(found.next_run)),
      tile("Last run", last?.status ?? "–", last && when(last.due), { tone: TONES[last?.status] }),
      tile("It took", last?.duration == null ? "–" : span(last.duration), last && `attempt ${last.attempt}`),
      tile("Running", number(found.running), found.declared ? "a live process declares it" : "nobody declares it"),
    ),
    card("Outcomes", null, history.length ? [strip(history, 100), history.map(outcome)] : empty("No runs yet.")),
  ];
}

function outcome({ status, due, last_due: lastDue, attempt, started, duration, error }) {
  const gist = error
    ? lastLine(error)
    : lastDue
      ? `until ${absolute(lastDue)}`
      : duration === null
        ? ""
        : span(duration);
  const facts = [`Due ${absolute(due)}`, started && `Started ${absolute(started)}`, attempt && `Attempt ${attempt}`];
  return h(
    "details.row.outcome",
    { key: `${due} ${attempt}` },
    h(
      "summary",
      h("span", badge(TONES[status], status)),
      h(`span.gist.${error ? "error" : ""}`, visible(gist)),
      when(due),
    ),
    h(
      "div.inside",
      h(
        "div.facts",
        facts.filter(Boolean).map((fact) => h("span", fact)),
      ),
      error && code("Error", error),
    ),
  );
}
