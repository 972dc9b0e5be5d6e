// One IndexedDB database per study. Entries are append-only, so concurrent tabs never overwrite each other's.

// `request` is an IDBRequest or an IDBTransaction.
function awaitRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error);
  });
}

export async function openStore(studyKey) {
  const openRequest = indexedDB.open(`deepcurl ${studyKey}`);
  openRequest.onupgradeneeded = () => {
    openRequest.result.createObjectStore("entries", { autoIncrement: true });
    openRequest.result.createObjectStore("selection");
  };
  const database = await awaitRequest(openRequest);
  const readValues = (storeName) => awaitRequest(database.transaction(storeName).objectStore(storeName).getAll());
  async function writeValue(storeName, value, key) {
    const transaction = database.transaction(storeName, "readwrite");
    transaction.objectStore(storeName).put(value, key);
    transaction.commit();
    return awaitRequest(transaction);
  }
  return {
    readEntries: async () => (await readValues("entries")).flat(),
    readSelection: async () => (await readValues("selection"))[0] ?? [],
    appendEntries: (entries) => writeValue("entries", entries),
    writeSelection: (rowKeys) => writeValue("selection", rowKeys, 0),
  };
}
