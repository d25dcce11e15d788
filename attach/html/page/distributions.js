// Allocations by size, by lifetime and by thread, and what suppressions hid. These do not follow the range.
/* global byId, element, fill, formatCount, formatSize, formatTime, trimZeros, overview, isDiff */
/* exported drawDistributions */
"use strict";

const MOST_DISTRIBUTION_ROWS = 200;

// A column is [heading, key, format]. A comparison shows the first one for both sides.
function distribution({title, field, heading, identify, label, order, columns, note}) {
    const sides = isDiff ? [overview.before, overview.result] : [overview.result];
    const items = sides.map(side => new Map((side[field] || []).map(item => [item[identify], item])));
    const valueOf = (side, id, key) => items[side].has(id) ? items[side].get(id)[key] : 0;
    const shown = isDiff ? ["Before", "After"].map((name, side) => [name, ...columns[0].slice(1), side]) :
        columns.map(column => [...column, 0]);
    const sizeOf = id => valueOf(sides.length - 1, id, columns[0][1]);
    const ids = [...new Set(items.flatMap(map => [...map.keys()]))].sort(order || ((a, b) => sizeOf(b) - sizeOf(a)));
    const largest = key => Math.max(1, ...items.map(
        map => [...map.values()].reduce((most, item) => Math.max(most, item[key]), 0)));
    const scales = shown.map(([, key]) => largest(key));
    const rows = ids.slice(0, MOST_DISTRIBUTION_ROWS).map(id => element("tr",
        Object.assign(element("td.clip", label(id)), {title: label(id)}),
        shown.map(([, key, format, side], i) => {
            const cell = element("td.bar", format(valueOf(side, id, key)));
            cell.style.setProperty("--share", `${100 * valueOf(side, id, key) / scales[i]}%`);
            return cell;
        })));
    return ids.length > 0 && Object.assign(element("section",
        element("div.heading", element("h2", title),
            element("span.hint", isDiff ? columns[0][0] : "Of the whole recording")),
        element("div.rows", element("table",
            element("thead", element("tr", element("th", heading), shown.map(([name]) => element("th", name)))),
            element("tbody", rows))),
        note && element("p.hint", note),
        ids.length > rows.length && element("p.hint", `and ${formatCount(ids.length - rows.length)} more`)),
    {id: field});
}

function drawDistributions() {
    const rising = (a, b) => a - b;
    const allocations = ["Allocations", "allocations", formatCount], leaked = ["Leaked", "leaked_bytes", formatSize];
    const bytes = ["Allocated", "allocated_bytes", formatSize];
    fill(byId("distributions"), [
        {title: "Sizes", field: "sizes", heading: "Up to", identify: "max_bytes", order: rising,
            label: size => trimZeros(formatSize(size)), columns: [allocations, bytes],
            note: [overview.before, overview.result].some(side => side && side.sizes_are_means) &&
                "A summary has only the mean size of what each stack allocated at a time."},
        {title: "Lifetimes", field: "lifetimes", heading: "Freed within", identify: "max_ms", order: rising,
            label: ms => ms === 1 ? "an instant" : formatTime(ms), columns: [["Blocks", "frees", formatCount]]},
        {title: "Threads", field: "threads", heading: "Name", identify: "name", label: name => name || "(unknown)",
            columns: [allocations, bytes, leaked]},
        {title: "Suppressions", field: "suppressions", heading: "Pattern", identify: "pattern", label: String,
            columns: [["Hidden", "leaked_bytes", formatSize], ["Blocks", "leaked_allocations", formatCount]]},
    ].map(distribution));
}
