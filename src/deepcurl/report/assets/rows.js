// Sorting and searching rows.

// Returns all rows, sorted by the first of two `scores` with ties broken by the second. Missing values are last in both
// directions. For a score whose `high` is "neither", `isHardestFirst` means descending.
export function sortRows(scores, isHardestFirst) {
  const [comparePrimary, compareSecondary] = scores.map(({ codes, high }) => {
    const sign = (high === "easy") === isHardestFirst ? 1 : -1;
    return (a, b) => !codes[a] - !codes[b] || sign * (codes[a] - codes[b]);
  });
  return [...scores[0].codes.keys()].sort((a, b) => comparePrimary(a, b) || compareSecondary(a, b));
}

// Returns those of `rows` whose name contains `text`, ignoring case: exact matches first, then matches of the file name
// with or without its extension, then the rest.
export function searchRows(names, rows, text) {
  const query = text.trim().toLowerCase();
  if (!query) return rows;
  const [exactMatches, fileNameMatches, substringMatches] = [[], [], []];
  for (const row of rows) {
    const name = names[row].toLowerCase();
    if (!name.includes(query)) continue;
    const fileName = name.slice(name.lastIndexOf("/") + 1);
    if (name === query) exactMatches.push(row);
    else if (fileName === query || fileName.slice(0, fileName.lastIndexOf(".") + 1) === `${query}.`) fileNameMatches.push(row);
    else substringMatches.push(row);
  }
  return [...exactMatches, ...fileNameMatches, ...substringMatches];
}

// Returns the row of the longest path suffix of `id` that `findRow` resolves. The page's ids lack their absolute
// directory, which an id in a loaded file may have.
export function findRowOfPath(findRow, id) {
  const parts = /^(file:)?([a-z]:)?[/\\]/i.test(id) ? id.split(/[/\\]/) : [];
  return findRow(id) ?? parts.map((_, start) => findRow(parts.slice(start).join("/"))).find((row) => row !== undefined);
}
