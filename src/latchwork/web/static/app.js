// Shows the page that the address names, and keeps it fresh.

import { ApiError, dropToken, get, hasToken } from "./api.js";
import { h, render } from "./dom.js";
import { setClock, visible } from "./format.js";
import { job, jobs } from "./pages/jobs.js";
import { locks } from "./pages/locks.js";
import { home } from "./pages/overview.js";
import { queue } from "./pages/queue.js";
import { queues } from "./pages/queues.js";
import { signIn } from "./pages/sign-in.js";
import { workers } from "./pages/workers.js";
import { badge, card, empty } from "./parts.js";
import { current, href, refresh } from "./route.js";

const EVERY_MS = 2000;
const PAGES = new Map(Object.entries({ "": home, locks, queues, queue, jobs, job, workers }));
const OUTAGES = { 502: "The server cannot be used.", 503: "The server is away." };
const TABS = [
  ["Overview", "", ""],
  ["Locks", "locks", "lock"],
  ["Queues", "queues", "queue"],
  ["Jobs", "jobs", "job"],
  ["Workers", "workers", "worker"],
];

const [header, outage, main] = ["header", "#outage", "main"].map((selector) => document.querySelector(selector));
let overview, timer, shownPlace, shownAt;
let turns = 0;

async function show() {
  clearTimeout(timer);
  const turn = ++turns;
  const { page, values } = current();
  const place = JSON.stringify([page, values.name]);
  const summary = get("overview").then((found) => (setClock(found.now), found));
  const content = PAGES.get(page)?.(values, summary) ?? card(null, null, empty("There is no such page."));
  const [first, second] = await Promise.allSettled([summary, content]);
  if (turn !== turns) return; // a later look has taken over

  const error = first.reason ?? second.reason;
  const isShut = Boolean(error?.wantsToken);
  const isAway = error && !(error.status >= 400 && error.status < 500);
  overview = isShut ? undefined : (first.value ?? overview);
  if (isShut) {
    fill("sign-in", signIn(hasToken()));
    dropToken();
  } else if (!isAway) {
    fill(place, error ? card(null, null, empty(visible(error.message))) : second.value);
    shownAt = new Date();
  } else if (place !== shownPlace) {
    fill(place, null);
    shownAt = undefined;
  }
  main.classList.toggle("stale", Boolean(isAway));
  document.body.classList.toggle("read-only", Boolean(overview?.read_only));
  render(outage, Boolean(isAway) && outageNotice(error));
  render(header, bar(page, isShut, isAway));
  if (!isShut) timer = setTimeout(() => document.hidden || show(), EVERY_MS);
  if (error && !(error instanceof ApiError)) throw error;
}

function fill(place, content) {
  const isNew = place !== shownPlace;
  render(main, h("div.page", { key: place }, content));
  if (isNew && (shownPlace || place === "sign-in")) {
    (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPlace = place;
}

function outageNotice(error) {
  const what = OUTAGES[error.status] ?? "The dashboard is out of reach.";
  const age = shownAt ? ` What you see is from ${shownAt.toLocaleTimeString()}.` : "";
  return h("p", h("strong", what), ` ${visible(error.message)}.${age} Trying again.`);
}

function bar(page, isShut, isAway) {
  const counts = overview?.trouble_counts ?? {};
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  document.title = `${isAway ? "(away) " : total ? `(${total}) ` : ""}latchwork`;
  const tab = ([label, to, kind]) =>
    h(
      "a",
      { href: href(to), "aria-current": (page === to || page === kind) && "page" },
      label,
      counts[kind] > 0 && h("span.alerts", { title: "Needs attention" }, counts[kind]),
    );
  const signOut = () => (dropToken(), refresh());
  return h(
    "div.top",
    h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "latchwork"),
    !isShut && [
      h("nav", TABS.map(tab)),
      h(
        "div.status",
        overview && h("span.namespace", { title: "Namespace" }, visible(overview.namespace)),
        overview?.read_only && badge("plain", "Read-only"),
        isAway ? badge("error", "Away") : overview && badge("ok", "Live"),
        hasToken() && h("button.quiet", { onclick: signOut }, "Sign out"),
      ),
    ],
  );
}

addEventListener("hashchange", show);
addEventListener("refresh", show);
document.addEventListener("visibilitychange", () => document.hidden || show());
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, dialog")) {
    event.preventDefault();
    main.querySelector("input")?.focus();
  }
});
show();
