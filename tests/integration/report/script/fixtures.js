// Small tables in the format that `unpackTable` returns.

import { crc32 } from "node:zlib";

export const importAsset = (name) => import(`../../../../src/deepcurl/report/assets/${name}.js`);

export function createScore(values, high = "hard") {
  const levels = [...new Set(values.filter((value) => value !== null))].sort((a, b) => a - b);
  return { title: "score", high, codes: Int32Array.from(values, (value) => levels.indexOf(value) + 1), getValue: (row) => values[row] };
}

export function createTable({ ids = ["a", "b", "c", "d"], classes = ["cat", "dog", "owl"], imageSize = 32, ...columns } = {}) {
  const sourceLabels = columns.sourceLabels ?? ids.map((_, row) => row % classes.length);
  const defaults = { appliedChoices: ids.map(() => -1), hashPrefixes: ids.map((_, row) => -5 + 3 * row), hashSuffixes: ids.map(() => 0), decidedRows: [] };
  const integerColumns = { sourceLabels, labels: sourceLabels, ...defaults, ...columns };
  const examplesHash = `${ids} ${sourceLabels}`;
  const hashes = [crc32(examplesHash), Math.min(...integerColumns.hashPrefixes.map((content) => content >>> 0)), crc32(`${examplesHash} ${integerColumns.hashPrefixes}`)];
  const datasetKey = [imageSize, ...hashes.map((hash) => hash.toString(16).padStart(8, "0"))].join("-");
  return { ids, classes, imageSize, examplesHash, datasetKey, ...Object.fromEntries(Object.entries(integerColumns).map(([name, values]) => [name, Int32Array.from(values)])) };
}

// Returns the default table with a stored decision for row 0. The choice −1 is an undone or expired one.
export const createTableWithDecision = (choice, time) => ({ ...createTable({ appliedChoices: [choice, -1, -1, -1], decidedRows: [0] }), decidedTimes: [`${time}`] });

// Returns a seeded generator of integers in [0, limit).
export function createRng(seed) {
  return (limit) => (seed = (seed * 48271 + 11) % 2147483647) % limit;
}
