"use strict";
// Sorts, filters and adds up each table. It only moves rows and writes text, and never writes markup.
const collator = new Intl.Collator("en", { numeric: true });
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

function numberIn(text) {
  const number = parseFloat(text.replaceAll(",", ""));
  return Number.isNaN(number) ? -Number.MAX_VALUE : number; // what is unknown sorts below all else
}

function gibibytesIn(size) {
  const [, number = -1, unit] = size.match(/([\d.]+) ?([gt])i?b/) ?? [];
  return unit === "t" ? number * 1024 : Number(number);
}

function comparer(header) {
  if (header.classList.contains("number")) return (a, b) => numberIn(a) - numberIn(b);
  if (header.textContent === "Size") return (a, b) => gibibytesIn(a) - gibibytesIn(b) || collator.compare(a, b);
  return collator.compare;
}

function describeCost(rows, isPartial) {
  const costs = rows.map((row) => row.element.dataset.cost).filter((cost) => cost !== undefined);
  const total = costs.reduce((sum, cost) => sum + Number(cost), 0);
  const isShort = costs.length < rows.length;
  const cost = isShort && !total ? "no price" : `${dollars.format(total)}${isShort ? "+" : ""} a month`;
  return isPartial ? `${cost} (partial)` : cost;
}

// Says what the chosen resources cost and consist of, and repeats the command for a chosen cluster.
function showSubtotal(panel, rows, cluster, kind) {
  const failed = cluster.selectedOptions[0].dataset.failed.split(" ").filter(Boolean);
  const byKind = new Map();
  for (const row of rows) {
    const name = row.element.dataset.kind;
    if (!byKind.has(name)) byKind.set(name, []);
    byKind.get(name).push(row);
  }
  const parts = [...byKind].map(([name, own]) => `${own.length} ${name}: ${describeCost(own, failed.includes(name))}`);
  const isPartial = kind.value ? failed.includes(kind.value) : failed.length > 0;
  const lines = [`Subtotal: ${describeCost(rows, isPartial)}`, parts.join("; ")];
  panel.replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("p"), { textContent })));
  const step = document.querySelector(`#steps .step[data-cluster="${cluster.value}"]`);
  if (step) panel.append(step.cloneNode(true));
}

function setUp(section) {
  const [body, filter, counter, more, panel, cluster, kind] = [
    "tbody", "input", "output", ".more", ".subtotal", "[name=cluster]", "[name=kind]",
  ].map((selector) => section.querySelector(selector));
  const controls = [filter, cluster, kind].filter(Boolean);
  const headers = [...section.querySelectorAll("th")];
  const page = Number(section.dataset.page);
  const rows = [...body.rows].map((element) => {
    const cells = [...element.cells].map((cell) => cell.textContent.toLowerCase());
    return { element, cells, text: cells.join("\n") };
  });
  let limit = page;

  // A word that is a whole cell, such as a cluster's name, matches no longer one. Nor is "unknown" "known".
  function matcher(word) {
    const isCell = (row) => row.cells.includes(word);
    return word && (word === "known" || rows.some(isCell)) ? isCell : (row) => row.text.includes(word);
  }

  function show() {
    const tests = filter.value.toLowerCase().split(/\s+/).map(matcher);
    for (const select of [cluster, kind]) {
      if (select?.value) tests.push((row) => row.element.dataset[select.name] === select.value);
    }
    const matches = rows.filter((row) => tests.every((test) => test(row)));
    const shown = document.createDocumentFragment();
    body.replaceChildren();
    for (const row of matches.slice(0, limit)) {
      row.element.hidden = false;
      shown.append(row.element);
    }
    body.append(shown);
    counter.value = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    more.hidden = matches.length <= limit;
    if (cluster) showSubtotal(panel, matches, cluster, kind);
  }

  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const isAmount = header.classList.contains("number") || header.textContent === "Size";
      const descending = header.ariaSort ? header.ariaSort === "ascending" : isAmount;
      const compare = comparer(header);
      rows.sort((a, b) => (descending ? -1 : 1) * compare(a.cells[column], b.cells[column]));
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = descending ? "descending" : "ascending";
      show();
    });
  });
  // A browser refills the controls after Back without telling the page, so the page keeps their values itself.
  history.state?.[section.id]?.forEach((value, number) => (controls[number].value = value));
  if (cluster?.selectedIndex < 0) cluster.value = ""; // the file has been replaced by another report
  section.addEventListener("input", () => {
    limit = page;
    show();
    history.replaceState({ ...history.state, [section.id]: controls.map((each) => each.value) }, "");
  });
  more.addEventListener("click", () => {
    limit *= 2;
    show();
  });
  show();
}

function choose(key) {
  const section = document.querySelector("#resources");
  for (const control of section.querySelectorAll("input, select")) control.value = "";
  const select = section.querySelector("[name=cluster]");
  select.value = key;
  section.dispatchEvent(new Event("input"));
  section.scrollIntoView();
  select.focus({ preventScroll: true });
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Press Ctrl+C"; // a page that is served without TLS has no clipboard
  }
}

document.querySelectorAll("section.table").forEach(setUp);
document.addEventListener("click", ({ target }) => {
  if (target.closest(".choose")) choose(target.closest("[data-cluster]").dataset.cluster);
  if (target.closest(".copy")) copy(target);
});
