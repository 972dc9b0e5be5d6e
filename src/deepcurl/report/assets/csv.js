// Spreadsheet-compatible CSV formatting and parsing.

const MAX_ROWS_BEFORE_HEADER = 50;
const ENCODING_BY_BYTE_ORDER_MARK = { "255,254": "utf-16le", "254,255": "utf-16be" };

// Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
export const escapeFormula = (text) => (/^[=+\-@\t\r]/.test(text) ? `'${text}` : text);
export const formatCell = (text, isNumeric = false) => (isNumeric ? text : `"${escapeFormula(text).replaceAll('"', '""')}"`);

// `rows` are arrays of formatted cells. The byte-order mark makes Excel read the file as UTF-8.
export const formatCsv = (rows) => `\ufeff${rows.map((cells) => cells.join(",")).join("\r\n")}\r\n`;

// Decodes UTF-16 with a byte-order mark, or UTF-8, and falls back to Windows-1252.
export function decodeText(bytes) {
  const encoding = ENCODING_BY_BYTE_ORDER_MARK[bytes.subarray(0, 2).join()] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

// Returns an array of cells for each row.
export function parseCsv(text, separator) {
  const cellPattern = new RegExp(`(?: *"([^"]*(?:""[^"]*)*)"|([^${separator}\\r\\n]*))([${separator}]|\\r\\n?|\\n|$)`, "gy");
  const rows = [[]];
  for (const [, quotedCell, unquotedCell, terminator] of text.replace(/^\ufeff/, "").matchAll(cellPattern)) {
    rows.at(-1).push(unquotedCell ?? quotedCell.replaceAll('""', '"'));
    if (!terminator) break;
    if (terminator !== separator) rows.push([]);
  }
  return rows;
}

// Returns a record for each row below the header, which is the first row with all `requiredColumns`, or null without one.
// `columnAliases` maps a column name to its accepted spellings. A record has a cell for each of those columns, and the
// `rowNumber` that a spreadsheet shows. Repeated header rows are skipped.
export function parseRecords(text, columnAliases, requiredColumns) {
  const findColumn = (cells, name) => cells.findIndex((cell) => columnAliases[name].includes(cell.toLowerCase().replace(/[\s_-]/g, "")));
  const isHeader = (cells) => requiredColumns.every((name) => findColumn(cells, name) >= 0);
  for (const separator of ",;\t|") {
    const rows = parseCsv(text, separator);
    const headerIndex = rows.slice(0, MAX_ROWS_BEFORE_HEADER).findIndex(isHeader);
    if (headerIndex < 0) continue;
    const header = rows[headerIndex];
    const columnIndexes = Object.keys(columnAliases).map((name) => [name, findColumn(header, name)]);
    return rows.flatMap((cells, index) => {
      if (index <= headerIndex || String(cells) === String(header)) return [];
      return { rowNumber: index + 1, ...Object.fromEntries(columnIndexes.map(([name, column]) => [name, cells[column] ?? ""])) };
    });
  }
  return null;
}
