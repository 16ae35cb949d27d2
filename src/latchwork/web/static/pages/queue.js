import { get } from "../api.js";
import { dueChart, latenessChart } from "../charts.js";
import { h } from "../dom.js";
import { number, plural, span } from "../format.js";
import { action, actions, card, heading, name, tile, troubles } from "../parts.js";
import { compose } from "./compose.js";
import { fetchMessages, messageBrowser } from "./messages.js";
import { pauseButton } from "./queues.js";

export async function queue(values) {
  const [found, page] = await Promise.all([get("queue", { name: values.name }), fetchMessages(values)]);
  const send = action("Send a message", () => compose(found.name), "primary");
  const oldest = found.overdue ? `the oldest by ${span(found.lateness)}` : "none is late";
  return [
    heading(name(found.name), "Queue", actions(pauseButton("queues", found), send)),
    found.troubles.length > 0 && h("div.banners", troubles(found.troubles)),
    h(
      "div.tiles",
      tile("Pending", number(found.pending), "the overdue included"),
      tile("Overdue", number(found.overdue), oldest, { tone: found.overdue ? "warning" : "" }),
      tile("Running", number(found.running), plural(found.workers, "worker")),
      tile("Dead", number(found.dead), "kept until you act", { tone: found.dead ? "error" : "" }),
    ),
    h(
      "div.pair",
      card("What falls due when", h("small", "up to each time from now"), dueChart(found)),
      card("Lateness", h("small", "of the oldest overdue message"), latenessChart(found)),
    ),
    messageBrowser(found, values, page),
  ];
}
