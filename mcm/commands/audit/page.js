"use strict";
// Sorts and filters each table. It only moves rows and reads their text, and never writes markup.
const collator = new Intl.Collator("en", { numeric: true });

function numberIn(text) {
  const number = parseFloat(text.replaceAll(",", ""));
  return Number.isNaN(number) ? -1 : number; // an unknown cost sorts below zero
}

for (const section of document.querySelectorAll("section.table")) {
  const [body, filter, counter, more] = ["tbody", "input", "output", ".more"].map((s) => section.querySelector(s));
  const headers = [...section.querySelectorAll("th")];
  const page = Number(section.dataset.page);
  const rows = [...body.rows].map((element) => {
    const cells = [...element.cells].map((cell) => cell.textContent);
    return { element, cells, text: cells.join("\n").toLowerCase() };
  });
  let limit = page;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const matches = rows.filter((row) => words.every((word) => row.text.includes(word)));
    const shown = document.createDocumentFragment();
    body.replaceChildren();
    for (const row of matches.slice(0, limit)) {
      row.element.hidden = false;
      shown.append(row.element);
    }
    body.append(shown);
    counter.value = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    more.hidden = matches.length <= limit;
  }

  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const numeric = header.classList.contains("number");
      const descending = header.ariaSort ? header.ariaSort === "ascending" : numeric;
      const compare = numeric ? (a, b) => numberIn(a) - numberIn(b) : collator.compare;
      rows.sort((a, b) => (descending ? -1 : 1) * compare(a.cells[column], b.cells[column]));
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = descending ? "descending" : "ascending";
      show();
    });
  });
  filter.addEventListener("input", () => {
    limit = page;
    show();
  });
  more.addEventListener("click", () => {
    limit *= 2;
    show();
  });
  show();
}
