import { get } from "../api.js";
import { confirmed } from "../dialogs.js";
import { h } from "../dom.js";
import { number, since, span } from "../format.js";
import { action, badge, listing, name, process, table, troubles } from "../parts.js";

export async function locks({ match }) {
  const { locks: rows, total } = await get("locks", { match });
  const subtitle = "Every lock that is held or waited for, the contended first.";
  return listing({ title: "Locks", subtitle, none: "No lock is in use.", match, rows, total, content: lockTable });
}

const lockTable = (rows) =>
  table(rows, (lock) => lock.name, [
    ["Lock", (lock) => [name(lock.name), usage(lock), troubles(lock.troubles)], "lead"],
    [
      "Held by",
      (lock) =>
        people(
          lock.holders.map((one) => holder(lock, one)),
          lock.holding,
        ),
      "wide",
    ],
    [
      "Waiting",
      (lock) => (lock.waiting ? people(lock.waiters.map(waiter), lock.waiting) : h("span.zero", "nobody")),
      "wide",
    ],
  ]);

const usage = (lock) => lock.limit > 1 && badge("plain", `${number(lock.holding)} of ${number(lock.limit)}`);
const age = (one) => h("span.age", span(Math.max(0, Math.floor(since(one.since)))));
const waiter = (one) => h("li", process(one), one.shared && badge("plain", "reader"), age(one));

const people = (shown, total) =>
  h("ul.people", shown, total > shown.length && h("li.more", h("small", `and ${number(total - shown.length)} more`)));

function holder(lock, one) {
  const consequence = [
    process(one),
    " is told that it has lost ",
    name(lock.name),
    ". The lock passes on when it lets go, or when its lease runs out.",
  ];
  const revoke = confirmed("Revoke", consequence, "locks/revoke", { name: lock.name, token: one.token }, "Revoked.");
  return h(
    "li",
    { key: one.token, title: `Token ${one.token}` },
    process(one),
    one.shared && badge("plain", "reader"),
    age(one),
    one.revoked ? badge("warning", "revoked") : action("Revoke", revoke),
  );
}
