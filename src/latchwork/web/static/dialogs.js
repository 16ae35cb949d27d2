// Asking before a change, making it, and saying how it went.

import { post } from "./api.js";
import { h, render } from "./dom.js";
import { visible } from "./format.js";
import { refresh } from "./route.js";

export function notify(text, tone = "ok") {
  const notice = h(`p.notice.${tone}`, visible(text));
  document.querySelector("#notices").append(notice);
  setTimeout(() => notice.remove(), tone === "ok" ? 4000 : 10_000);
}

/** Post a change. `done` is what to say then, or a function of the answer that gives it. */
export async function change(path, values, done) {
  try {
    const answer = await post(path, values);
    notify(typeof done === "string" ? done : done(answer));
  } finally {
    refresh();
  }
}

/** A click handler for a change that needs no question. A double click makes it once. */
export const atOnce = (path, values, done) => (event) =>
  event.detail < 2 && change(path, values, done).catch((error) => notify(error.message, "error"));

export const field = (label, control) => h("label.field", h("span", label), control);

/** A form that stays open, with what was typed, until `submit(values)` succeeds or the reader backs out. */
export function ask({ title, content, verb, tone = "primary", submit }) {
  const problem = h("div", { role: "alert" });
  const confirm = h(`button.${tone}`, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      render(problem, h("p.trouble.error", visible(error.message)));
      confirm.disabled = false;
    }
  }
  const form = h("form", { onsubmit }, h("h2", title), content, problem, h("div.actions", cancel, confirm));
  const dialog = h("dialog", { "aria-label": title }, form);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** A click handler for a change that cannot be undone. */
export const confirmed = (verb, consequence, path, values, done) => () =>
  ask({
    title: `${verb}?`,
    content: h("p", consequence),
    verb,
    tone: "danger",
    submit: () => change(path, values, done),
  });
