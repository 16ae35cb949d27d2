// The pieces that pages are made of.

import { h } from "./dom.js";
import { absolute, number, relative, visible } from "./format.js";
import { amend, href } from "./route.js";

export const name = (text) => h("bdi.name", visible(text));
export const link = (page, text) => h("a", { href: href(page, { name: text }) }, name(text));
export const when = (instant) => h("time", { datetime: instant, title: absolute(instant) }, relative(instant));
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

export const troubles = (found) => found.map(({ severity, text }) => h(`p.trouble.${severity}`, visible(text)));

export const filter = (label, value) =>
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
    h(
      "tbody",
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
      rows.length ? content(rows) : empty(match ? "Nothing matches the filter." : none),
      total > rows.length && h("p.foot", `Showing ${number(rows.length)} of ${number(total)}. Filter to see others.`),
    ),
  ];
}
