// The page's shared state: the study's issues, and the user's decisions, synchronized with browser storage.

import { Decisions, NONE } from "./decisions.js";
import { getElement } from "./dom.js";
import { EntryCodec } from "./entries.js";
import { IssueIndex } from "./issues.js";
import { openStore } from "./store.js";
import { table } from "./table.js";

export const issues = new IssueIndex(table);
export const decisions = new Decisions(table);

const codec = new EntryCodec(table);
const storageWarning = getElement("storage-warning");
let changeCount = 0;

function showStorageWarning() {
  storageWarning.hidden = false;
}

async function restoreDecisions(store) {
  const initialChangeCount = changeCount;
  const [entries, selectedKeys] = await Promise.all([store.readEntries(), store.readSelection()]);
  if (changeCount !== initialChangeCount) return restoreDecisions(store); // the entries are already stale
  const { state, migratedEntries } = codec.restoreState(entries);
  if (migratedEntries.length) store.appendEntries(migratedEntries).catch(showStorageWarning);
  Object.assign(decisions, state);
  decisions.selectedRows = new Set(Array.from(selectedKeys, (key) => codec.findRow(key)).filter((row) => row !== NONE));
  decisions.notifyListeners();
}

function storeChange(store, { choices, selections, newlySavedRows }) {
  changeCount++;
  const rows = newlySavedRows ?? choices.map(([row]) => row);
  if (rows.length) store.appendEntries(codec.createEntries(decisions, rows)).catch(showStorageWarning);
  if (selections.length) store.writeSelection(Float64Array.from(decisions.selectedRows, (row) => codec.rowKeys[row])).catch(showStorageWarning);
}

try {
  const store = await openStore(table.studyKey);
  await restoreDecisions(store);
  decisions.addListener((change) => storeChange(store, change));
  // Another tab may have added entries. After a failed write only this page has the choices, so they must not be replaced.
  document.onvisibilitychange = () => {
    if (!document.hidden && storageWarning.hidden) restoreDecisions(store);
  };
} catch {
  showStorageWarning();
}
