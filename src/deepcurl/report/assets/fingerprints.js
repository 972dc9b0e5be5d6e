// Identifies an example across versions of a dataset, with the format and the rules of data/decisions/examples.py.

import { NONE } from "./decisions.js";

const FINGERPRINT_PATTERN = /^x([0-9a-f]{12})-(\d+)-(\d+)-(\d+)-((\d+)-([0-9a-f]{8})-([0-9a-f]{8})-[0-9a-f]{8})$/;

export const formatHex = (value, length) => (value >>> 0).toString(16).padStart(length, "0");

// Returns the fields of the fingerprint `text`, or null if it has another format.
export function parseFingerprint(text) {
  const match = FINGERPRINT_PATTERN.exec(text);
  if (!match) return null;
  const [, contentHash, duplicateIndex, sameLabelCount, duplicateCount, dataset, imageSize, layoutHash, minContentHash] = match;
  const counts = { duplicateIndex: +duplicateIndex, sameLabelCount: +sameLabelCount, duplicateCount: +duplicateCount };
  return { contentHash, ...counts, dataset, imageSize: +imageSize, layoutHash, minContentHash };
}

// A reference is `{ id, sourceLabel, fingerprint }`, all strings.
export class ExampleIndex {
  #rowsByContent; // by the first 32 bits of the content hash
  #rowsById;
  #duplicates = new Map();

  constructor(table) {
    this.table = table;
    this.#rowsByContent = Map.groupBy(table.hashPrefixes.keys(), (row) => table.hashPrefixes[row]);
  }

  getSourceLabel = (row) => this.table.classes[this.table.sourceLabels[row]];
  #getContentHash = (row) => formatHex(this.table.hashPrefixes[row], 8) + formatHex(this.table.hashSuffixes[row], 4);
  #getRowsByPrefix = (hash) => this.#rowsByContent.get(parseInt(hash.slice(0, 8), 16) | 0) ?? [];

  // Returns the rows that have `contentHash`, and those of them that also have `label`.
  #getDuplicates(contentHash, label) {
    if (!this.#duplicates.has(contentHash)) {
      const rows = this.#getRowsByPrefix(contentHash).filter((row) => this.#getContentHash(row) === contentHash);
      this.#duplicates.set(contentHash, [rows, Map.groupBy(rows, this.getSourceLabel)]);
    }
    const [rows, rowsByLabel] = this.#duplicates.get(contentHash);
    return [rows, rowsByLabel.get(label) ?? []];
  }

  getReference(row) {
    const [contentHash, sourceLabel] = [this.#getContentHash(row), this.getSourceLabel(row)];
    const [rows, sameLabelRows] = this.#getDuplicates(contentHash, sourceLabel);
    const fields = [contentHash, sameLabelRows.indexOf(row), sameLabelRows.length, rows.length, this.table.datasetKey];
    return { id: this.table.ids[row], sourceLabel, fingerprint: `x${fields.join("-")}` };
  }

  // Returns the row of the example in `reference`, or NONE if it was removed or is indistinguishable from a duplicate.
  findRow({ id, sourceLabel, fingerprint: text }) {
    const { ids, numericIds, datasetKey } = this.table;
    const fingerprint = parseFingerprint(text);
    const [rows, sameLabelRows] = this.#getDuplicates(fingerprint.contentHash, sourceLabel);
    this.#rowsById ??= new Map(ids.map((name, row) => [name, row]));
    let idRow = this.#rowsById.get(id) ?? NONE;
    if (!rows.length) return this.#isReencoded(fingerprint) ? idRow : NONE;
    if (idRow !== NONE && this.#getContentHash(idRow) !== fingerprint.contentHash) idRow = NONE;
    if (idRow !== NONE && (!numericIds || fingerprint.dataset === datasetKey)) return idRow;
    if (rows.length < fingerprint.duplicateCount) return NONE;
    if (sameLabelRows.length === fingerprint.sameLabelCount && fingerprint.duplicateIndex < fingerprint.sameLabelCount) {
      const movedRows = numericIds ? [] : sameLabelRows.filter((row) => ids[row].endsWith(`/${id.split("/").at(-1)}`));
      return movedRows.length === 1 ? movedRows[0] : sameLabelRows[fingerprint.duplicateIndex];
    }
    return rows.length === 1 ? rows[0] : idRow;
  }

  // All content hashes change when images are decoded at another size, or when the user's arrays are recomputed.
  #isReencoded({ imageSize, layoutHash, minContentHash }) {
    const hasSameLayout = layoutHash === this.table.datasetKey.split("-")[1];
    if (imageSize !== this.table.imageSize) return hasSameLayout || !this.table.numericIds;
    return hasSameLayout && !imageSize && !this.#getRowsByPrefix(minContentHash).length;
  }
}
