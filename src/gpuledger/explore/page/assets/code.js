// Operators, modules and sources, and what was alive at the peak of memory.

function codeTab({ code }) {
  const kernelTime = figureColumn("Kernel time", "cumulative_kernel_ns");
  const times = [kernelTime, figureColumn("Host", "host_ns")];
  const sortBy = code.operators.concat(code.sources).some(kernelTime.value) ? "Kernel time" : "Host";
  const flops = (count) => scaled(count, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"]);
  const named = (title, key) => textColumn(title, (row) => row[key]);

  const section = (title, rows, columns, text, order = sortBy) =>
    rows.length > 0 && [
      make("h2", title),
      table(rows, columns, { id: title.split(" ")[0].toLowerCase(), sortBy: order, search: `Search ${title.toLowerCase()}`, text, most: 15 }),
    ];

  return [
    code.sentences.map((sentence) => make("p", prose(sentence))),
    code.pictures.map(({ title, address }) => make("img", { src: address, alt: title, style: { maxWidth: "100%" } })),
    section(
      "Operators",
      code.operators,
      [
        named("Operator", "operator"),
        named("Inputs", "inputs"),
        figureColumn("Calls", "count", number),
        ...times,
        figureColumn("FLOPs", "flops", flops),
        figureColumn("Bytes", "bytes", size),
        figureColumn("Of the peak", "share_of_peak", percent),
        wordColumn("Bound by", (row) => row.bound ?? row.no_share),
      ],
      (row) => `${row.operator} ${row.inputs}`,
    ),
    section(
      "Modules",
      code.modules,
      [
        named("Module, with its descendants", "module"),
        figureColumn("Calls", "count", number),
        ...times,
        figureColumn("Own", "self_kernel_ns"),
        figureColumn("Backward", "backward_kernel_ns"),
      ],
      (row) => row.module,
    ),
    section("Sources", code.sources, [named("Source", "source"), ...times], (row) => row.source),
    section(
      "Memory alive at the peak",
      code.alive,
      [named("Allocated in", "name"), wordColumn("Kind", (row) => row.kind), figureColumn("Bytes", "bytes", size)],
      (row) => row.name,
      "Bytes",
    ),
  ];
}

function changedCodeTab({ code }) {
  const columns = [
    textColumn("Name", (row) => row.label),
    figureColumn("Before", "before_ns"),
    figureColumn("After", "after_ns"),
    { title: "Change", value: (row) => row.after_ns - row.before_ns, show: signed },
    wordColumn("Verdict", (row) => (row.presence === "both" ? row.verdict : row.presence)),
  ];
  return [
    note(code.measure === "kernel_time" ? "Cumulative kernel time." : "The host's time.", " A module's is its own."),
    Object.entries(code.lists).flatMap(([title, rows]) => [
      make("h2", title),
      table(rows, columns, { id: title.toLowerCase(), search: `Search ${title.toLowerCase()}`, text: (row) => row.label, most: 15 }),
    ]),
  ];
}
