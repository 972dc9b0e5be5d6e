import assert from "node:assert/strict";
import test from "node:test";
import { crc32 } from "node:zlib";
import { importAsset, createRng, createTable, createTableWithDecision } from "./fixtures.js";

const { decodeText, parseCsv } = await importAsset("csv");
const { Decisions, DROP, NONE } = await importAsset("decisions");
const { readDecisions, writeDecisions } = await importAsset("decision_file");

const SAVED_AT = 5000;
const readChoices = (table, text) => Array.from(readDecisions(table, text, SAVED_AT).byRow, ([row, { choice }]) => [row, choice]);
const getActions = (decisions) => parseCsv(writeDecisions(decisions), ",").slice(1, -1).map(([id, action]) => `${id} ${action}`);

function writeChoices(table, time, ...choices) {
  const decisions = new Decisions(table);
  decisions.commitChange("", { choices, times: new Map(choices.map(([row]) => [row, time])) });
  return writeDecisions(decisions);
}

test("the file has the study's decisions and the new ones, with formulas escaped", () => {
  const table = createTable({ ids: ["=1", 'a,"b"', "c", "d"], classes: ["cat", "-dog"], appliedChoices: [-1, -1, -1, DROP], hashPrefixes: [1, 2, 3, -1] });
  const getFingerprint = (hash, choice) => `x${hash}0000-0-1-1-${table.datasetKey}-${crc32(choice).toString(16).padStart(8, "0")}`;
  assert.deepEqual(writeChoices(table, 1500, [0, 1], [1, 1]).split("\r\n"), [
    "\ufeffid,action,label,source_label,decided_at,fingerprint",
    `"'=1",relabel,"'-dog","cat",1970-01-01T00:00:01.500Z,${getFingerprint("00000001", "relabel:-dog")}`,
    `"a,""b""",keep,,"'-dog",1970-01-01T00:00:01.500Z,${getFingerprint("00000002", "keep:")}`,
    `"d",drop,,"'-dog",,${getFingerprint("ffffffff", "drop:")}`,
    "",
  ]);
});

test("an undone choice has an undo line only if it was saved", () => {
  const decisions = new Decisions(createTable());
  decisions.commitChange("", { choices: [[0, DROP]] });
  decisions.markSaved();
  decisions.commitChange("", { choices: [[1, DROP]] });
  decisions.undoChange();
  decisions.undoChange();
  assert.deepEqual(getActions(decisions), ["a undo"]);
  assert.deepEqual(readChoices(createTable(), writeDecisions(decisions)), [[0, NONE]]);
});

test("a choice is later than the study's decision, even if that is dated in the future", () => {
  const future = Date.now() + 3_600_000;
  const decisions = new Decisions(createTableWithDecision(DROP, future));
  decisions.commitChange("", { choices: [[0, 1]] });
  assert.equal(decisions.times.get(0), future + 1);
});

test("loading an older file keeps later choices, unless its line was edited", () => {
  const [decisions, older] = [new Decisions(createTableWithDecision(2, 2000)), writeChoices(createTable(), 1000, [0, DROP], [1, DROP])];
  const loadFile = (text) => decisions.mergeChoices("", readDecisions(decisions.table, text, SAVED_AT).byRow);
  assert.equal(loadFile(older), 1);
  assert.deepEqual([[...decisions.choices], decisions.times.get(1)], [[2, DROP, NONE, NONE], 1000]);
  assert.equal(loadFile(older.replace("drop", "keep")), 0);
  assert.equal(decisions.choices[0], 0);
});

test("a loaded file follows its examples to other rows, and skips those that were removed or have another label", () => {
  const buildTable = (sourceLabels, hashPrefixes) => ({ ...createTable({ ids: sourceLabels.map((_, row) => `${row}`), sourceLabels, hashPrefixes }), numericIds: true });
  const text = writeChoices(buildTable([0, 1, 2], [5, 6, 7]), 1000, [0, DROP], [1, 2], [2, DROP]);
  assert.deepEqual(readDecisions(buildTable([1, 0], [6, 7]), text, SAVED_AT), { byRow: new Map([[0, { choice: 2, time: 1000 }]]), unmatchedCount: 2 });
});

test("a file without fingerprints is rejected if the rows were renumbered after it was saved", () => {
  assert.throws(() => readChoices({ ...createTable(), renumberedAt: SAVED_AT + 1 }, "id,action\na,drop"), /row 2: it has no fingerprint/);
  assert.deepEqual(readChoices({ ...createTable(), renumberedAt: SAVED_AT }, "id,action\na,drop"), [[0, DROP]]);
});

test("an absolute path in a file matches the id that is its longest suffix", () => {
  assert.deepEqual(readChoices(createTable({ ids: ["x/1.png", "1.png"] }), "id,action\n/data/x/1.png,drop"), [[0, DROP]]);
});

test("saving and loading preserves the choices for any ids and class names", () => {
  const letters = [..."=+-@'\",;\t\r\n a猫"];
  for (let seed = 1; seed <= 200; seed++) {
    const nextInteger = createRng(seed);
    const generateNames = (count) => Array.from({ length: count }, (_, index) => [0, 0, 0].map(() => letters[nextInteger(letters.length)]).join("") + index);
    const decisions = new Decisions(createTable({ ids: generateNames(6), classes: generateNames(3) }));
    const choices = [0, 1, 2, 3, 4, 5].map((row) => [row, [DROP, 0, 1, 2][nextInteger(4)]]);
    decisions.commitChange("", { choices });
    assert.deepEqual(readChoices(decisions.table, writeDecisions(decisions)), choices);
  }
});

test("a file loads as a spreadsheet saves it", () => {
  const expected = [[1, 2], [0, DROP]];
  for (const text of [" Label ;ID;Action;note\nowl;b;Relabel;x\n;;;\n;c;;\n;a; DROP", "id\taction\tlabel\rb\trelabel\t owl\ra\tdrop\r"]) {
    assert.deepEqual(readChoices(createTable(), text), expected);
  }
  const numeric = { ...createTable({ ids: ["0", "1"], classes: ["-2", "7", "9"] }), numericIds: true, numericClasses: true };
  assert.deepEqual(readChoices(numeric, "id,action,label\n1.0,relabel,9.0E+00\n0,drop"), expected);
});

test("title rows, repeated headers and variant spellings load, unless a spelling is ambiguous", () => {
  const table = createTable({ ids: ["x/é.png", "007", "q", "Q"], classes: ["sea lion", "owl"] });
  const header = "ID | Decision | New label\n";
  const text = `Checked, on Monday\n\n${header}x\\e\u0301.png | relabel | "Owl"\n${header}7|relabel|sea\u00a0lion\nQ|drop`;
  assert.deepEqual(readChoices(table, text), [[0, 1], [1, 0], [3, DROP]]);
  assert.throws(() => readChoices(table, "id,action\nq ,drop"), /no id/);
});

test("text is read as UTF-8, as UTF-16 with a byte-order mark, or as Windows-1252", () => {
  for (const bytes of [[0xef, 0xbb, 0xbf, 0xc3, 0xa9], [0xff, 0xfe, 0xe9, 0], [0xfe, 0xff, 0, 0xe9], [0xe9]]) {
    assert.equal(decodeText(Uint8Array.from(bytes)), "é");
  }
});

test("a quotation mark that is never closed is text", () => {
  assert.deepEqual(parseCsv('a,b\n"c,d"e', ","), [["a", "b"], ['"c', 'd"e']]);
});

for (const [text, message] of [
  ["", /a header row/],
  ["id,action\na,keep\nz,drop", /row 3: this study has no id “z”/],
  ["id,action\na,delete", /row 2: the action “delete”/],
  ["id,action,label\na,,dog", /row 2: the action “”/],
  ["id,action,label\n\na,relabel,fox", /row 3: there is no class “fox”/],
  ["sep=;\nid;action\na;relabel", /row 3: relabel needs a class/],
  ["id,action,label\na,keep,dog", /row 2: keep means the label “cat”, not “dog”/],
  ["id,action,decided_at\na,keep,1/2/2027", /row 2: decided_at/],
  ["id,action,fingerprint\na,keep,1E+11", /row 2: the fingerprint/],
  ["id,action\na,keep\na,keep\na,drop", /row 4: “a” has another decision/],
]) {
  test(`a malformed file is rejected: ${message.source}`, () => assert.throws(() => readChoices(createTable(), text), message));
}
