// The pieces that pages are made of.

import { h } from "./dom.js";
import { absolute, ago, clock, number, relative, span, visible } from "./format.js";
import { amend, href } from "./route.js";

export const name = (text) => h("bdi.name", { title: text.length > 40 && visible(text) }, visible(text));
export const link = (page, text) => h("a", { href: href(page, { name: text }) }, name(text));
export const when = (instant, words = relative(instant)) =>
  h("time", { datetime: instant, title: absolute(instant) }, words, " ", h("small.clock", clock(instant)));
export const lasting = (seconds) => when(ago(seconds), span(seconds));
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const empty = (text) => h("p.empty", text);
export const count = (value, tone = "") => h(`span.count.${value ? tone : "zero"}`, number(value));
export const code = (title, text) => h("figure", h("figcaption", title), h("pre", { tabindex: 0 }, visible(text)));
export const process = ({ host, pid }) => h("span.process", name(host), h("small", ` pid ${pid}`));

/** A button that changes something, which a read-only dashboard hides. */
export const action = (label, onclick, tone = "") => h(`button.action.${tone}`, { type: "button", onclick }, label);
export const actions = (...buttons) => h("div.actions", buttons);

export const heading = (title, subtitle, ...rest) =>
  h("div.heading", h("div", h("h1", title), h("p.subtitle", subtitle)), rest);

export const card = (title, aside, ...content) =>
  h("section.card", { key: title }, title && h("div.card-head", h("h2", title), aside), content);

export const tile = (label, value, note, { to, tone = "" } = {}) =>
  h(`${to ? "a" : "div"}.tile.${tone}`, { href: to }, h("span", label), h("strong", value), h("small", note));

export const troubleText = ({ text, age }) => visible(text) + (age ? ` (since ${clock(ago(age)).slice(0, -3)})` : "");
export const troubles = (found) => found.map((one) => h(`p.trouble.${one.severity}`, troubleText(one)));

/** Rows that keep their places while the reader uses them; see steady.js. Another `key` is another list. */
export const steady = (selector, key, rows) => h(selector, { key, "data-steady": true }, rows);

/** Each is `[label, address, whether it is the current one, a count]`. */
export const segments = (links) =>
  h(
    "div.segments",
    links.map(([label, to, isCurrent, total]) =>
      h(
        "a",
        { href: to, "aria-current": isCurrent && "true" },
        label,
        total != null && h("small", ` ${number(total)}`),
      ),
    ),
  );

/** One of a pager's links. Without an address it is greyed out. */
export const step = (text, to) => h("a", { key: text, href: to }, text);

export const facts = (...all) =>
  h(
    "div.facts",
    all.filter(Boolean).map((fact) => h("span", fact)),
  );

/** The worker with an id, among those that are alive. */
export function workerOf(id, workers) {
  const found = workers.find((worker) => worker.id === id);
  return found ? h("a", { href: href("workers", { match: id }) }, process(found)) : "a worker that is gone";
}

/** A search field that acts on Enter. */
export const finder = (label, find) =>
  h(
    "form",
    { onsubmit: (event) => (event.preventDefault(), find(new FormData(event.target).get("text"))) },
    h("input.filter", { type: "search", name: "text", placeholder: label, "aria-label": label }),
  );

const filter = (label, value) =>
  h("input.filter", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    value,
    oninput: (event) => amend({ match: event.target.value }),
  });

/** Each column is `[title, cell(row), class]`. On a phone each row becomes a card, with the titles as labels. */
export function table(rows, key, columns) {
  const cell = (row, [title, content, kind = ""]) => h(`td.cell.${kind}`, { "data-title": title }, content(row));
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map(([title, , kind = ""]) => h(`th.cell.${kind}`, { scope: "col" }, title)),
      ),
    ),
    steady(
      "tbody",
      location.hash,
      rows.map((row) =>
        h(
          "tr",
          { key: key(row) },
          columns.map((column) => cell(row, column)),
        ),
      ),
    ),
  );
}

/** The page of a listing that the API filters and cuts short. */
export function listing({ title, subtitle, none, match, rows, total, content }) {
  return [
    heading(title, subtitle, filter(`Filter ${title.toLowerCase()}`, match)),
    card(
      null,
      null,
      content(rows),
      !rows.length && empty(match ? "Nothing matches the filter." : none),
      total > rows.length && h("p.foot", `Showing ${number(rows.length)} of ${number(total)}. Filter to see others.`),
    ),
  ];
}
