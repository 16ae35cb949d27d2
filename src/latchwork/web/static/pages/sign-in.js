import { keepToken } from "../api.js";
import { field } from "../dialogs.js";
import { h } from "../dom.js";
import { refresh } from "../route.js";

export function signIn(wasRefused) {
  function onsubmit(event) {
    event.preventDefault();
    keepToken(new FormData(event.target).get("token").split("#token=").at(-1)); // the whole link will do
    refresh();
  }
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.subtitle", "Open the link that the dashboard printed when it started, or enter its token."),
    field("Token", h("input", { name: "token", type: "password", required: true, autofocus: true })),
    wasRefused &&
      h("p.trouble.error", { role: "alert" }, "That token is not right. A random one changes at each start."),
    h("button.primary", "Sign in"),
  );
}
