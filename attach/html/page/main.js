// The controls that all views share, and the first drawing.
/* global byId, fill, button, tooltip, plural, sum, formatTime, isDiff, METRICS, state, entries, edges, measure, addUp,
   formatAmount, setSearch, drawHeader, drawTotals, drawSuspects, drawDistributions, timeline, flame, siteTable */
/* exported setRange, setMetric, clearFilters */
"use strict";

function drawViews() {
    const matching = entries.filter(entry => entry.isMatch && entry.figures[state.metric.key]);
    const amount = formatAmount(state.metric, addUp(matching, state.metric.key));
    fill(byId("matches"), state.search && `${amount} in ${plural(sum(matching, entry => entry.pruned || 1), "stack")}`);
    flame.draw();
    siteTable.draw();
}

function setMetric(metric) {
    state.metric = metric;
    METRICS.forEach((other, i) => byId("metrics").children[i].setAttribute("aria-pressed", other === metric));
    siteTable.sortByMetric();
    if (isDiff)
        drawSuspects();
    drawViews();
}

function setRange(range) {
    const chip = byId("range");
    state.range = range;
    chip.hidden = !range;
    if (range) {
        const [since, until] = range.map(edge => edges[edge]);
        const options = `--since ${since}ms${range[1] < edges.length - 1 ? ` --until ${until}ms` : ""}`;
        fill(chip, `${formatTime(since)} to ${formatTime(until)} ×`);
        chip.title = `Click to clear the range. On the command line it is ${options}`;
    }
    measure();
    timeline.showRange(range);
    drawTotals();
    drawSuspects();
    drawViews();
}

function search(text) {
    byId("search").value = text;
    setSearch(text);
    drawViews();
}

function clearFilters() {
    search("");
    setRange(null);
}

function setTheme(isDark) {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    fill(byId("theme"), isDark ? "Light theme" : "Dark theme");
}

const switchTheme = () => setTheme(document.documentElement.dataset.theme !== "dark");

// Each press undoes one thing.
function clearOne() {
    if (state.search && (document.activeElement === byId("search") || !flame.isZoomed()))
        search("");
    else if (flame.isZoomed())
        flame.unzoom();
    else if (state.range)
        setRange(null);
    byId("search").blur();
}

document.onkeydown = event => {
    const actions = {"/": () => byId("search").focus(), "i": flame.invert, "t": switchTheme, "Escape": clearOne};
    METRICS.forEach((metric, i) => actions[i + 1] = () => setMetric(metric));
    const isTyping = event.target === byId("search") && event.key !== "Escape";
    if (actions[event.key] && !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) {
        event.preventDefault();
        actions[event.key]();
    }
};
byId("theme").onclick = switchTheme;
byId("range").onclick = () => setRange(null);
byId("search").oninput = event => search(event.target.value);
window.onwheel = tooltip.hide;
window.onresize = () => {
    timeline.draw();
    flame.draw();
};

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
darkScheme.onchange = () => setTheme(darkScheme.matches);
setTheme(darkScheme.matches);
fill(byId("metrics"), METRICS.map((metric, i) =>
    Object.assign(button("", () => setMetric(metric), metric.label), {title: `${metric.meaning}. Key: ${i + 1}`})));
drawHeader();
drawTotals();
drawSuspects();
drawDistributions();
timeline.draw();
// Where nothing leaked, the peak is what there is to see.
const hasLeaks = isDiff || entries.some(entry => entry.whole.leaked_bytes);
setMetric(state.metric === METRICS[0] && !hasLeaks ? METRICS[2] : state.metric);
