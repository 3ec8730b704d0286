// Downloading the verdicts as a table.
import { byId, request } from "./requests.js";
import { counted } from "./verdict_words.js";

const { element } = Page;

export function setUpExport(drafts, folderName) {
  const { rows, mine } = byId("export").querySelector("form").elements;
  const say = (...lines) => byId("export-outcome").replaceChildren(...lines.map(([className, text]) => element("p", { className }, text)));
  byId("open-export").onclick = () => {
    say();
    byId("export").showModal();
  };
  byId("download").onclick = async () => {
    try {
      await drafts.sendAll();
      const found = await request("POST", "exports", { only_mine: mine.checked, each_reader: rows.value === "readers" });
      const href = URL.createObjectURL(new Blob([found.table], { type: "text/csv" }));
      // Swedish dates read 2027-01-31.
      element("a", { href, download: `${folderName}-verdicts-${new Date().toLocaleDateString("sv")}.csv` }).click();
      const unsaved = drafts.size ? [`It lacks your unsaved changes to ${counted(drafts.size, "slide")}.`] : [];
      say(["", `The table has ${counted(found.rows, "row")}.`], ...[...unsaved, ...found.remarks].map((text) => ["notice", text]));
    } catch (error) {
      say(["problem", error.message]);
    }
  };
}
