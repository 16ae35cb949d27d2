// The place within the dashboard, kept in the fragment: `#/queue?name=mail`.

import { keepToken, query } from "./api.js";

/** The pages that show one thing, and the listing that stands in for each when no name is given. */
const LISTINGS = new Map(Object.entries({ queue: "queues", job: "jobs" }));

export function href(page, values = {}) {
  const search = String(query(values));
  return `#/${page}${search && "?"}${search}`;
}

export function current() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) {
    keepToken(token);
    history.replaceState(null, "", "#/");
  }
  const [, page, search] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?|$)(.*)$/);
  const values = Object.fromEntries([...new URLSearchParams(search)].filter(([, value]) => value));
  return { page: values.name ? page : (LISTINGS.get(page) ?? page), values };
}

export const refresh = () => dispatchEvent(new Event("refresh"));

/** Change the values of this page, with no new entry in the history. */
export function amend(changes) {
  const { page, values } = current();
  history.replaceState(null, "", href(page, { ...values, ...changes }));
  refresh();
}
