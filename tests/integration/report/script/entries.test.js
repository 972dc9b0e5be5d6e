import assert from "node:assert/strict";
import test from "node:test";
import { importAsset, createTable, createTableWithDecision } from "./fixtures.js";

const { Decisions, DROP, NONE } = await importAsset("decisions");
const { EntryCodec } = await importAsset("entries");

// Returns the entries that a page stores for `choices`, the first made at time 100, the nextInteger at 101, and so on.
function createEntries(table, ...choices) {
  const [decisions, codec] = [new Decisions(table), new EntryCodec(table)];
  return choices.flatMap(([row, choice], index) => {
    decisions.commitChange("", { choices: [[row, choice]], times: new Map([[row, 100 + index]]) });
    return codec.createEntries(decisions, [row]);
  });
}

const restoreDecisions = (table, entries) => Object.assign(new Decisions(table), new EntryCodec(table).restoreState(entries).state);
const restoreChoices = (table, entries) => [...restoreDecisions(table, entries).choices];

test("the last choice for a row applies, and may be none", () => {
  assert.deepEqual(restoreChoices(createTable(), createEntries(createTable(), [0, 1], [1, DROP], [0, 2], [1, NONE])), [2, NONE, NONE, NONE]);
});

test("a choice follows its image to another row, name and order of classes", () => {
  const before = createTable({ ids: ["a", "b"], sourceLabels: [0, 1], hashPrefixes: [-7, 8] });
  const after = createTable({ ids: ["a", "b", "moved"], classes: ["owl", "dog", "cat"], sourceLabels: [2, 1, 2], hashPrefixes: [9, 8, -7] });
  assert.deepEqual(restoreChoices(after, createEntries(before, [0, 2], [1, DROP])), [NONE, DROP, 0]);
});

test("a choice survives another image size, but not another image under the same id", () => {
  const buildTable = (columns) => ({ ...createTable(columns), numericIds: true });
  const [entries, hashPrefixes] = [createEntries(buildTable(), [1, DROP]), [20, 21, 22, 23]];
  assert.deepEqual(restoreChoices(buildTable({ hashPrefixes, imageSize: 64 }), entries), [NONE, DROP, NONE, NONE]);
  assert.deepEqual(restoreChoices(buildTable({ hashPrefixes }), entries), [NONE, NONE, NONE, NONE]);
  assert.deepEqual(restoreChoices(buildTable({ hashPrefixes, imageSize: 64, sourceLabels: [1, 1, 0, 0] }), entries), [NONE, NONE, NONE, NONE]);
});

test("the choice for a deleted duplicate never applies to a remaining one", () => {
  const entries = createEntries(createTable({ ids: ["a", "b", "c"], sourceLabels: [0, 0, 0], hashPrefixes: [7, 7, 7] }), [1, DROP], [2, 1]);
  assert.deepEqual(restoreChoices(createTable({ ids: ["a"], hashPrefixes: [7] }), entries), [NONE]);
  assert.deepEqual(restoreChoices(createTable({ ids: ["c"], hashPrefixes: [7] }), entries), [1]);
});

test("exact duplicates with row numbers keep their own choices when the rows shift", () => {
  const buildTable = (hashPrefixes) => ({ ...createTable({ ids: hashPrefixes.map((_, row) => `${row}`), classes: ["cat"], hashPrefixes }), numericIds: true });
  const entries = createEntries(buildTable([5, 7, 7]), [1, DROP]);
  assert.deepEqual(restoreChoices(buildTable([7, 7]), entries), [DROP, NONE]);
  assert.deepEqual(restoreChoices(buildTable([5, 7]), entries), [NONE, NONE]);
});

test("a choice expires when the source label changes, or when its class is removed", () => {
  assert.deepEqual(restoreChoices(createTable({ sourceLabels: [2, 2, 2, 0] }), createEntries(createTable(), [0, 0], [1, DROP])), [NONE, NONE, NONE, NONE]);
  assert.deepEqual(restoreChoices(createTable({ classes: ["cat", "dog"] }), createEntries(createTable(), [0, 2])), [NONE, NONE, NONE, NONE]);
});

test("the later of the study's decision and the browser's applies", () => {
  const entries = createEntries(createTable(), [0, 1], [0, 2]);
  assert.equal(restoreChoices(createTableWithDecision(1, 100), entries)[0], 2);
  assert.equal(restoreChoices(createTableWithDecision(DROP, 102), entries)[0], DROP);
  assert.equal(restoreChoices(createTableWithDecision(NONE, 102), entries)[0], NONE);
});

test("an undo of a saved choice survives a reload until the study has it", () => {
  const [drop, undo] = createEntries(createTable(), [0, DROP], [0, NONE]);
  const entries = [drop, { ...drop, isSaved: true }, undo];
  assert.deepEqual(restoreDecisions(createTable(), [drop, undo]).getRowsToSave(), []);
  assert.deepEqual(restoreDecisions(createTable(), entries).getRowsToSave(), [0]);
  assert.equal(restoreDecisions(createTableWithDecision(DROP, 100), entries).isUndone(0), true);
  assert.deepEqual(restoreDecisions(createTableWithDecision(NONE, 101), entries).getRowsToSave(), []);
});

test("legacy entries are migrated once, and are then superseded by the study's later decisions", () => {
  const createLegacyEntry = (choice) => [new EntryCodec(createTable()).rowKeys[0], choice, "cat", NONE, 0, createTable().examplesHash, 32];
  const entries = [createLegacyEntry("dog"), createLegacyEntry("owl")];
  assert.equal(restoreChoices(createTable(), entries)[0], 2);
  assert.equal(restoreChoices(createTableWithDecision(DROP, 50), entries)[0], DROP);
  entries.push(...new EntryCodec(createTableWithDecision(1, 50)).restoreState(entries).migratedEntries);
  assert.equal(restoreChoices(createTableWithDecision(1, 50), entries)[0], 2);
  assert.deepEqual(new EntryCodec(createTableWithDecision(1, 50)).restoreState(entries).migratedEntries, []);
  assert.equal(restoreChoices(createTableWithDecision(1, 60), entries)[0], 1);
});
