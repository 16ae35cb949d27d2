// A queue's messages: browsing, finding and tending them.

import { get, ifMissing } from "../api.js";
import { atOnce, confirmed, notify } from "../dialogs.js";
import { h } from "../dom.js";
import { absolute, lastLine, number, plural, visible } from "../format.js";
import { action, actions, badge, card, code, empty, name, when } from "../parts.js";
import { href } from "../route.js";
import { reschedule } from "./compose.js";

const PAGE = 25;
const DEEPEST = 10_000;
const STATES = { pending: "Pending", running: "Running", dead: "Dead" };

const byId = (queue, id) => get("message", { queue, id }).catch(ifMissing);

export async function fetchMessages({ name: queue, state, tag, offset, id }) {
  if (!id) return get("messages", { queue, state, tag, offset, limit: PAGE });
  const found = await byId(queue, id);
  return { messages: found ? [found] : [], more: false };
}

/** Where a search leads: to the message with that id, or else to the first state that has the tag. */
async function search(queue, typed) {
  for (const text of new Set([typed, typed.trim()].filter(Boolean))) {
    if (await byId(queue, text)) return { id: text };
    for (const state of Object.keys(STATES)) {
      if ((await get("messages", { queue, state, tag: text, limit: 1 })).messages.length) return { state, tag: text };
    }
  }
  return { tag: typed.trim() };
}

export function messageBrowser(queue, { state = "pending", tag, id, offset = 0 }, { messages, more }) {
  const to = (values) => href("queue", { name: queue.name, ...values });
  function onsubmit(event) {
    event.preventDefault();
    search(queue.name, new FormData(event.target).get("text")).then(
      (values) => (location.hash = to(values)),
      (error) => notify(error.message, "error"),
    );
  }
  const tab = ([one, label]) =>
    h(
      "a",
      { href: to({ state: one, tag }), "aria-current": !id && one === state && "true" },
      label,
      !tag && h("small", ` ${number(queue[one])}`),
    );
  const label = "Find by id or tag";
  const start = Number(offset);
  const step = (text, by) => h("a", { key: text, href: to({ state, tag, offset: Math.max(0, start + by) }) }, text);
  const none = id ? "No message has this id." : `No ${state} message${tag ? " has this tag" : "s"}.`;
  return card(
    null,
    null,
    h(
      "div.card-head",
      h("div.segments", Object.entries(STATES).map(tab)),
      h(
        "form",
        { onsubmit },
        h("input.filter", { type: "search", name: "text", placeholder: label, "aria-label": label }),
      ),
      (id || tag) &&
        h("a.chip", { href: to({ state }), title: "Show all" }, id ? "id " : "tag ", name(id || tag), " ×"),
      !id && messages.length > 0 && actions(bulk(queue, state, tag)),
    ),
    messages.length ? messages.map((message) => row(queue.name, message, Boolean(id), to)) : empty(none),
    (more || start > 0) &&
      h(
        "p.foot",
        h("span", `From number ${number(start + 1)}, in due order`),
        start > 0 && step("Earlier", -PAGE),
        more && (start < DEEPEST ? step("Later", PAGE) : "Find later ones by id or tag."),
      ),
  );
}

function bulk(queue, state, tag) {
  const of = { name: queue.name };
  const did = (verb) => (answer) => `${verb} ${plural(answer.count, "message")}.`;
  if (tag) {
    const consequence = ["Every pending message with the tag ", name(tag), " is deleted. Running ones get no retry."];
    const cancel = confirmed("Cancel all", consequence, "queues/cancel", { ...of, tag }, did("Cancelled"));
    return state !== "dead" && action("Cancel all", cancel);
  }
  const every = [`Every ${state} message of `, name(queue.name), ` (${number(queue[state])} now)`];
  const requeue = confirmed("Requeue all", [every, " runs again."], "queues/requeue", of, did("Requeued"));
  const purge = confirmed("Purge", [every, " is deleted for good."], "queues/purge", { ...of, state }, did("Deleted"));
  return [state === "dead" && action("Requeue all", requeue), state !== "running" && action("Purge", purge)];
}

function row(queue, message, isFound, to) {
  const { id, state, tag, error, text } = message;
  const gist = error ? lastLine(error) : text.slice(0, 400).replace(/\s+/g, " ");
  return h(
    "details.row",
    { key: JSON.stringify([id, isFound, state === "dead" && message.due]), open: isFound },
    h("summary", name(id), h(`span.gist.${error ? "error" : ""}`, visible(gist)), when(message.due)),
    h(
      "div.inside",
      h(
        "div.facts",
        badge({ dead: "error", running: "ok", pending: "plain" }[state], state),
        h("span", `Attempt ${message.attempt}`),
        h("span", `Due ${absolute(message.due)}`),
        tag !== null && h("a.chip", { href: to({ state, tag }) }, "tag ", name(tag)),
        actions(remedies(queue, message)),
      ),
      code("base64" in message ? "Body, which is not JSON" : "Body", text),
      message.clipped && h("a", { href: to({ id }) }, `Show all ${number(message.size)} bytes`),
      error !== null && code("Last error", error),
    ),
  );
}

function remedies(queue, { id, state }) {
  if (state === "dead")
    return action(
      "Requeue",
      atOnce("messages/requeue", { queue, id }, (sent) => `Requeued as ${sent.id}.`),
    );
  const consequence = [name(id), state === "pending" ? " is deleted, and never runs." : " runs on, but gets no retry."];
  const done = ({ outcome }) => (outcome === "removed" ? "Cancelled." : "It is running, and gets no retry.");
  return [
    state === "pending" && action("Reschedule", () => reschedule(queue, id)),
    action("Cancel", confirmed("Cancel message", consequence, "messages/cancel", { queue, id }, done)),
  ];
}
