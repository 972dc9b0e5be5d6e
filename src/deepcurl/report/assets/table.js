// The data that the page was rendered with.

import { getElement } from "./dom.js";
import { unpackTable } from "./unpack.js";

export const table = await unpackTable(JSON.parse(getElement("payload").textContent));
