// The forms that send a message, and that move one.

import { ask, change, field } from "../dialogs.js";
import { h } from "../dom.js";
import { relative } from "../format.js";
import { name } from "../parts.js";

const UNITS = { seconds: 1, minutes: 60, hours: 3600, days: 86400 };

const delayFields = () =>
  h(
    "div.pair",
    field("Due in", h("input", { name: "amount", type: "number", min: 0, step: "any", placeholder: "0" })),
    field(
      "Unit",
      h(
        "select",
        { name: "unit" },
        Object.keys(UNITS).map((unit) => h("option", unit)),
      ),
    ),
  );

const delay = ({ amount, unit }) => Number(amount) * UNITS[unit];

export function compose(queue) {
  async function submit(form) {
    const body = form.body.trim();
    try {
      JSON.parse(body);
    } catch (error) {
      throw new Error(`The body is not JSON: ${error.message}`);
    }
    // The body goes as it was typed, since parsing it here would round large integers.
    const rest = JSON.stringify({
      queue,
      delay: delay(form),
      id: form.id.trim() || null,
      tag: form.tag.trim() || null,
    });
    await change(
      "messages/send",
      `{"body":${body},${rest.slice(1)}`,
      (sent) => `Sent ${sent.id}, due ${relative(sent.due)}.`,
    );
  }
  const optional = (key) => h("input", { name: key, placeholder: "optional", autocomplete: "off" });
  const content = [
    h("p", "To ", name(queue)),
    field("Body, as JSON", h("textarea", { name: "body", rows: 6, required: true, spellcheck: "false" })),
    delayFields(),
    h("div.pair", field("Id", optional("id")), field("Tag", optional("tag"))),
  ];
  ask({ title: "Send a message", content, verb: "Send", submit });
}

export function reschedule(queue, id) {
  const submit = (form) => change("messages/reschedule", { queue, id, delay: delay(form) }, "Rescheduled.");
  ask({ title: "Reschedule", content: [h("p", name(id)), delayFields()], verb: "Reschedule", submit });
}
