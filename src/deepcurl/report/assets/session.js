// The filters, in the tab's session storage: they survive a reload, and a new tab starts without them.

import { table } from "./table.js";

const getStorageKey = (view) => `deepcurl ${table.studyKey} ${view} filters`;

// The page may since have been rewritten by another run, so the caller must ignore values that no longer exist.
export function readFilters(view) {
  try {
    return JSON.parse(sessionStorage.getItem(getStorageKey(view))) ?? {};
  } catch {
    return {}; // storage is blocked
  }
}

// `filters` must identify classes and scores by name, because their indexes can change between runs.
export function writeFilters(view, filters) {
  try {
    sessionStorage.setItem(getStorageKey(view), JSON.stringify(filters));
  } catch {} // storage is blocked: the filters last until the page is reloaded
}
