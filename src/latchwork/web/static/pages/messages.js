// A queue's messages: browsing, finding, and tending many at once.

import { get } from "../api.js";
import { ask, confirmed, notify } from "../dialogs.js";
import { h } from "../dom.js";
import { number, plural, quoted, visible } from "../format.js";
import { action, actions, card, count, empty, finder, name, segments, steady, step, table } from "../parts.js";
import { href } from "../route.js";
import { instantFields, instantOf } from "../times.js";
import { messageRow } from "./message.js";

const BLANK = "(blank)"; // an error with nothing on its first line
const LIVE = ["pending", "running", "dead"];
const STATES = [...LIVE, "done", "expired", "cancelled"];

const sum = (counts) => Object.values(counts).reduce((total, one) => total + one, 0);

export async function messages(values) {
  const { name: queue, id, born, tag, key, after, before, since } = values;
  const state = STATES.includes(values.state) ? values.state : "pending";
  const text = id ?? tag ?? key;
  const [page, found, matches, errors, { workers }] = await Promise.all([
    get("messages", { queue, state, tag, key, after, before, since, limit: id && 1 }),
    id && get("namesakes", { queue, id, born }),
    text && get("search", { queue, text }),
    state === "dead" && !text && get("errors", { queue }),
    get("workers", { match: queue, limit: 1000 }),
  ]);
  const to = (more) => href("queue", { name: queue, ...more });
  const { counts } = page;
  const rows = (id ? found : page).messages;
  const tabs = STATES.filter((one) => LIVE.includes(one) || counts[one] || one === state).map((one) => [
    one[0].toUpperCase() + one.slice(1),
    to({ state: one, tag, key }),
    !id && one === state,
    counts[one],
  ]);
  const kind = id ? "id" : tag ? "tag" : "key";
  const list = card(
    null,
    null,
    h(
      "div.card-head",
      segments(tabs),
      finder("Find by id or tag, or by key", (typed) => search(queue, typed)),
      text && h("a.chip", { href: to({ state }), title: "Show all" }, `${kind} `, name(text), " ×"),
      !id && counts[state] > 0 && actions(bulk(queue, state, counts, text && { [kind]: text })),
    ),
    text && otherMatches(matches, born ? null : kind, text, to),
    steady(
      "div.rows",
      location.hash,
      rows.map((one) => messageRow(queue, one, workers, { showsState: Boolean(id), open: Boolean(id) })),
    ),
    !rows.length && empty(id ? absence(born) : noneHere(state, counts[state], text && kind)),
    !id && counts[state] > rows.length && pager(page, state, (place) => to({ state, tag, key, ...place })),
  );
  return [errors?.examined > 1 && errorGroups(queue, errors, counts.dead), list];
}

const absence = (born) =>
  `${born ? "This message is gone" : "No message has this id"}. One that has finished stays only if its handler has retain.`;

function noneHere(state, total, kind) {
  if (total)
    return `This part of the list is empty. ${plural(total, `${state} message`)} ${total === 1 ? "is" : "are"} elsewhere in it.`;
  return `No ${state} message${kind ? ` has this ${kind}` : "s"}.`;
}

/** The places where a text was found: as an id, a tag and a key. */
function places(matches, text) {
  const labelled = (kind) => ({
    kind,
    total: sum(matches[kind]),
    values: { state: STATES.find((state) => matches[kind][state]), [kind]: text },
  });
  const byId = { kind: "id", total: matches.id, values: { id: text } };
  return [byId, labelled("tag"), labelled("key")].filter((place) => place.total);
}

async function search(queue, typed) {
  let values = { id: typed.trim() };
  try {
    for (const text of new Set([typed.trim(), typed].filter(Boolean))) {
      values = places(await get("search", { queue, text }), text)[0]?.values ?? values;
    }
    location.hash = href("queue", { name: queue, ...values });
  } catch (error) {
    notify(error.message, "error");
  }
}

function otherMatches(matches, shownKind, text, to) {
  const others = places(matches, text).filter(({ kind, total }) => kind !== shownKind && (shownKind || total > 1));
  const link = ({ kind, total, values }) =>
    h("a.chip", { href: to(values) }, `${plural(total, "message")} with this ${kind}`);
  return others.length > 0 && h("p.note", "Also: ", others.map(link));
}

function pager({ messages: rows, earlier, more, counts }, state, to) {
  const order = LIVE.includes(state) ? "due" : "finished";
  function jump(event) {
    event.preventDefault();
    const submit = (form) => (location.hash = to({ since: instantOf(form) }));
    ask({ title: "Go to a time", content: instantFields(`Show those ${order} from`, true), verb: "Go", submit });
  }
  return h(
    "p.foot",
    h("span", `${number(rows.length)} of ${number(counts[state])}, by the time ${order}`),
    h("a", { href: to({}), onclick: jump }, "Go to a time"),
    step("First", (earlier || !rows.length) && to({})),
    step("Earlier", earlier && to({ before: rows[0]?.cursor ?? "end" })),
    step("Later", more && to({ after: rows.at(-1)?.cursor })),
    step("Last", (more || !rows.length) && to({ before: "end" })),
  );
}

function did(verb, queue, which = "") {
  return (answer) => `${verb} ${plural(answer.count, "message")} of ${quoted(queue)}${which}.`;
}

function bulk(queue, state, counts, label) {
  const of = { name: queue };
  if (label) {
    const [[kind, text]] = Object.entries(label);
    const consequence = [
      `Every pending message with the ${kind} `,
      name(text),
      ` (${number(counts.pending)} now) is deleted. Running ones (${number(counts.running)} now) get no retry.`,
    ];
    const done = did("Cancelled", queue, ` with the ${kind} ${quoted(text)}`);
    const cancel = confirmed("Cancel all", consequence, "queues/cancel", { ...of, ...label }, done);
    return (state === "pending" || state === "running") && action("Cancel all", cancel);
  }
  const every = [`Every ${state} message of `, name(queue), ` (${number(counts[state])} now)`];
  const requeue = confirmed("Requeue all", [every, " runs again."], "queues/requeue", of, did("Requeued", queue));
  const purge = confirmed(
    "Purge",
    [every, " is deleted for good."],
    "queues/purge",
    { ...of, state },
    did("Deleted", queue),
  );
  return [
    state === "dead" && action("Requeue all", requeue),
    (state === "pending" || state === "dead") && action("Purge", purge),
  ];
}

function errorGroups(queue, { groups, total, examined }, dead) {
  function controls({ pattern, through, newest, count: size }) {
    const group = { queue, pattern, through, newest };
    const error = pattern.trim() || BLANK;
    const button = (verb, path, fate, past) => {
      const consequence = [`${plural(size, "dead message")} with the error `, name(error), ` will ${fate}.`];
      const done = did(past, queue, ` with the error ${quoted(error)}`);
      return action(`${verb} group`, confirmed(`${verb} ${number(size)}`, consequence, path, group, done));
    };
    return actions(
      button("Requeue", "errors/requeue", "run again", "Requeued"),
      button("Delete", "errors/delete", "be deleted for good", "Deleted"),
    );
  }
  const scope = [
    total > groups.length && `the ${groups.length} commonest of ${number(total)}`,
    examined < dead && `among the first ${number(examined)} of ${number(dead)} dead`,
  ];
  const error = ({ example, pattern }) =>
    h("span.name", { title: `Such as: ${visible(example)}` }, visible(pattern.trim() || BLANK));
  return card(
    "Dead messages by error",
    h("small", scope.filter(Boolean).join(", ")),
    table(groups, (group) => group.pattern, [
      ["Error", error, "double"],
      ["Messages", (group) => count(group.count, "error"), "figure"],
      ["", controls, "controls"],
    ]),
  );
}
