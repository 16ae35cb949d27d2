import { get } from "../api.js";
import { atOnce } from "../dialogs.js";
import { h } from "../dom.js";
import { span } from "../format.js";
import { action, actions, badge, count, link, listing, table, troubles } from "../parts.js";

export async function queues({ match }) {
  const { queues: rows, total } = await get("queues", { match });
  const none = "No queue yet. One appears with its first message or worker.";
  const subtitle = "Delayed messages, and how well the workers keep up.";
  return listing({ title: "Queues", subtitle, none, match, rows, total, content: (all) => queueTable(all, true) });
}

export const pauseButton = (kind, { name, paused }) =>
  paused
    ? action("Resume", atOnce(`${kind}/resume`, { name }, "Resumed."))
    : action("Pause", atOnce(`${kind}/pause`, { name }, "Paused."));

export const subject = (page, one, explained) => [
  link(page, one.name),
  explained ? troubles(one.troubles) : one.paused && badge("warning", "paused"),
];

export const queueTable = (rows, explained) =>
  table(rows, (queue) => queue.name, [
    ["Queue", (queue) => subject("queue", queue, explained), "lead"],
    ["Pending", (queue) => count(queue.pending), "figure"],
    ["Overdue", (queue) => count(queue.overdue, "warning"), "figure"],
    ["Oldest overdue", (queue) => (queue.overdue ? span(queue.lateness) : h("span.zero", "–")), "figure"],
    ["Running", (queue) => count(queue.running), "figure"],
    ["Dead", (queue) => count(queue.dead, "error"), "figure"],
    ["Workers", (queue) => count(queue.workers), "figure"],
    ["", (queue) => actions(pauseButton("queues", queue)), "controls"],
  ]);
