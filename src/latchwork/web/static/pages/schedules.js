// A queue's schedules: finding and tending them.

import { get } from "../api.js";
import { atOnce, confirmed } from "../dialogs.js";
import { h } from "../dom.js";
import { number, quoted, visible } from "../format.js";
import { action, actions, badge, card, empty, finder, name, segments, step, table, when } from "../parts.js";
import { href } from "../route.js";
import { timetable } from "./jobs.js";
import { pauseButton } from "./queues.js";

export async function schedules({ name: queue, prefix, tag, broken, after, before }) {
  const [page, tagged] = await Promise.all([
    get("schedules", { queue, prefix, tag, broken, after, before }),
    prefix && get("schedules", { queue, tag: prefix, limit: 1 }),
  ]);
  const to = (values) => href("queue", { name: queue, view: "schedules", ...values });
  const text = prefix ?? tag;
  const isAdrift = Boolean(after || before) && !page.schedules.length;
  const subject = (one) => [
    name(one.id),
    one.running > 0 && badge("ok", `${number(one.running)} running`),
    one.tag !== null && [" ", h("a.chip", { href: to({ tag: one.tag }) }, name(one.tag))],
    h("p.gist", { title: visible(one.text) }, visible(one.text.replace(/\s+/g, " "))),
    one.trouble && h("p.trouble.error", visible(one.trouble)),
  ];
  const none = prefix ? "No schedule's id starts with this." : tag ? "No schedule has this tag." : "No schedules here.";
  return card(
    "Schedules",
    [
      text && h("a.chip", { href: to({}), title: "Show all" }, prefix ? "id " : "tag ", name(text), " ×"),
      segments([
        ["All", to({}), !broken],
        ["Broken", to({ broken: true }), Boolean(broken)],
      ]),
      finder("Find by start of id, or tag", (typed) => (location.hash = to({ prefix: typed.trim() }))),
    ],
    tagged?.schedules?.length > 0 &&
      h("p.note", "Also: ", h("a.chip", { href: to({ tag: prefix }) }, "schedules with this tag")),
    table(page.schedules, (one) => one.id, [
      ["Id", subject, "lead.clipped"],
      ["Schedule", timetable, "double"],
      ["Next run", nextRun, "moment"],
      ["Last run", lastRun, "double"],
      ["", (one) => controls(queue, one), "controls"],
    ]),
    !page.schedules.length && empty(isAdrift ? "This part of the list is empty." : none),
    (page.earlier || page.more || isAdrift) && pager(page, (place) => to({ prefix, tag, broken, ...place })),
  );
}

function pager({ schedules: rows, earlier, more }, to) {
  return h(
    "p.foot",
    h("span", "In the order of their ids"),
    step("First", (earlier || !rows.length) && to({})),
    step("Earlier", earlier && to({ before: rows[0].id })),
    step("Later", more && to({ after: rows.at(-1).id })),
  );
}

function nextRun({ next_run: next, paused, trouble }) {
  if (paused || trouble) return badge(paused ? "warning" : "error", paused ? "paused" : "broken");
  return next ? when(next) : h("span.zero", "ended");
}

function lastRun({ last_run: last }) {
  if (!last) return h("span.zero", "never");
  return [
    h("p", badge(last.status, last.status), " ", when(last.started)),
    last.error && h("p.trouble.error", visible(last.error.slice(0, 200))),
  ];
}

function controls(queue, { id, paused }) {
  const target = { queue, id };
  const consequence = [name(id), " is deleted for good, with any tick that has not started."];
  return actions(
    action("Run now", atOnce("schedules/trigger", target, `Added a run of ${quoted(id)} to the pending messages.`)),
    pauseButton("schedule", { name: id, paused }, target),
    action(
      "Delete",
      confirmed("Delete", consequence, "schedules/remove", target, `Deleted the schedule ${quoted(id)}.`),
    ),
  );
}
