import assert from "node:assert/strict";
import test from "node:test";
import { importAsset, createScore, createTable } from "./fixtures.js";

const { IssueIndex } = await importAsset("issues");
const { searchRows, sortRows } = await importAsset("rows");

test("a search ranks exact matches, then file name matches, and is otherwise stable", () => {
  const names = ["112", "x/12.5.png", "x/12.PNG", "3", "12", "12/y.png", "x/12"];
  assert.deepEqual(searchRows(names, [...names.keys()], " 12"), [4, 2, 6, 0, 1, 5]);
});

test("sorting follows a score's direction, with missing values last and ties broken by the second score", () => {
  const [values, ties] = [[1, null, 3, 1], createScore([0, 1, 2, 3])];
  assert.deepEqual(sortRows([createScore(values), ties], true), [2, 3, 0, 1]);
  assert.deepEqual(sortRows([createScore(values), ties], false), [0, 3, 2, 1]);
  assert.deepEqual(sortRows([createScore(values, "easy"), ties], true), [3, 0, 2, 1]);
  assert.deepEqual(sortRows([createScore(values, "neither"), ties], true), [2, 3, 0, 1]);
});

const issues = new IssueIndex({
  ...createTable({ ids: [..."abcde"], sourceLabels: [0, 0, 0, 1, 1], queue: [4, 2, 0, 3, 1], labelQueue: [4, 3, 2, 1, 0], leakRows: [] }),
  issueTypes: [{ key: "label", rows: Int32Array.of(4) }, { key: "outlier", rows: Int32Array.of(2, 4) }],
  images: { queryRows: Int32Array.of(4, 2), similarRows: Int32Array.of(3, -1, 0, 1, 1, 0, -1, -1) },
});

test("the queue is filtered by issue type, by class, or by both", () => {
  const filterQueue = (...filters) => Object.values(issues.filterQueue(...filters)).map((part) => (part.length ? [...part] : part));
  assert.deepEqual(filterQueue("all"), [[4, 2, 0, 3, 1], 2]);
  assert.deepEqual(filterQueue("label", 1), [[4, 3], 1]);
  assert.deepEqual(filterQueue("outlier", 0), [[2], 1]);
});

test("similar rows are returned for both classes, and none for a row that was not queried", () => {
  assert.deepEqual([[4, 0], [4, 1], [2, 0], [2, 1], [0, 0]].map((query) => issues.getSimilarRows(...query)), [[3], [0, 1], [1, 0], [], []]);
});
