// The top of the page: what was recorded, the totals, and the stacks to look at first.
/* global d3, byId, element, fill, button, plural, printable, sum, formatCount, formatSize, formatTime, formatRate,
   formatShare, overview, isDiff, METRICS, state, entries, edges, framesOf, siteOf, placeOf, liveOf, addUp,
   formatAmount, peakMoment, hasExactLeaks, revealEntry, formatError */
/* exported drawHeader, drawTotals, drawSuspects, changeClass */
"use strict";

const MOST_TRACES = 4, MOST_SUSPECTS = 5;
let mostRising = 0; // Once the user has asked for more.

const changeClass = value => value > 0 ? "bad" : value < 0 ? "good" : "dim";

function describeTrace(trace, role) {
    const {start_ms: start, end_ms: end} = trace.window;
    const date = new Date(trace.start_unix_ms || NaN);
    const facts = [
        trace.path,
        formatTime(trace.duration_ms) + (trace.pid ? ` of process ${trace.pid}` : ""),
        !isNaN(date) && `${date.toISOString().slice(0, -8).replace("T", " ")} UTC`,
        trace.end_reason,
        (start > 0 || end < trace.duration_ms) && `window ${formatTime(start)} to ${formatTime(end)}`,
    ];
    const line = element("div.clip.dim", role && element("b", `${role}: `), facts.filter(Boolean).join(" · "),
        trace.command && [" · ", element("code", trace.command)]);
    line.title = line.textContent;
    return line;
}

function describeFilters() {
    const {suppressions, earlier_frees: earlierFrees} = overview.result;
    const parts = [
        overview.is_mappings && "mappings, not the heap",
        ...overview.filters.map(([name, value]) => `only ${name} ${value}`),
        overview.min_age_ms && `leaked only from the age of ${formatTime(overview.min_age_ms)}`,
        suppressions.length && `suppressions hide ${formatSize(sum(suppressions, item => item.leaked_bytes))}`,
        earlierFrees && !isDiff && !overview.is_mappings &&
            `not counted: ${plural(earlierFrees, "free")} of blocks older than the recording`,
    ].filter(Boolean).join(" · ");
    return parts && element("div.dim", parts[0].toUpperCase() + parts.slice(1));
}

function drawHeader() {
    const sides = isDiff ? [[overview.before, "Before"], [overview.result, "After"]] : [[overview.result, ""]];
    const {traces} = overview.result, [first] = traces;
    const name = first.name || (first.command || first.path).split(" ")[0].split("/").pop();
    const title = isDiff ? `${name}: before and after` : traces.length > 1 ? `${name}, ${traces.length} traces` : name;
    document.title = printable(`${title} · heapattach`);
    fill(byId("title"), title);
    fill(byId("version"), overview.version);

    const isComplete = sides.every(([side]) => side.complete), isSound = sides.every(([side]) => !side.is_doubtful);
    fill(byId("state"), !isComplete ? "Incomplete" : isSound ? "Complete" : "Read the warnings");
    byId("state").classList.add(isComplete && isSound ? "good" : "bad");
    fill(byId("recordings"),
        sides.map(([side, role]) => side.traces.slice(0, MOST_TRACES).map(trace => describeTrace(trace, role))),
        traces.length > MOST_TRACES && element("div.dim", `and ${traces.length - MOST_TRACES} more`),
        describeFilters());
    fill(byId("warnings"), sides.map(([side, role]) => side.warnings.map(
        text => element(side.is_doubtful ? "p.warning.bad" : "p.warning", role && `${role}: `, text))));
}

function contextOf(metric, value) {
    const {result, before} = overview;
    if (isDiff) {
        const [from, to] = [before, result].map(side => formatAmount(metric, side.totals[metric.key], false));
        return `${from} → ${to}`;
    }
    const seconds = (([first, end]) => edges[end] - edges[first])(state.range || [0, edges.length - 1]) / 1000;
    const peak = state.range ? peakMoment() : {ms: result.traces[0].window.peak_ms};
    const {rss} = result, rise = rss && rss.end_bytes - rss.start_bytes;
    const isOpenEnded = state.range && state.range[1] < edges.length - 1 && !hasExactLeaks();
    return {
        leaked_bytes: `in ${plural(addUp(entries, "leaked_allocations"), "block")}` +
            (isOpenEnded ? " never freed" : ""),
        growth_bytes: state.range ? "in the range" : rss ? `RSS ${rise > 0 ? "+" : ""}${formatSize(rise)}` : "",
        peak_bytes: peak.edge ? "in the range" : result.traces.length > 1 ? "the traces' sum" :
            `at ${formatTime(peak.ms)}`,
        allocations: seconds ? `${formatCount(Math.round(value / seconds))} a second` : "",
        allocated_bytes: seconds ? `${formatSize(value / seconds)} a second` : "",
        temporary: `${formatShare(value, addUp(entries, "allocations"))} of allocations`,
    }[metric.key];
}

function drawTotals() {
    fill(byId("totals"), METRICS.map(metric => {
        const value = state.range && metric.key === "peak_bytes" ? peakMoment().bytes : addUp(entries, metric.key);
        const error = formatError(metric, overview.totals.error);
        const tile = element("div.total", element("span.dim", metric.label, error && ` (${error})`),
            element(`strong.${isDiff ? changeClass(value) : ""}`, formatAmount(metric, value)),
            element("small", contextOf(metric, value)));
        tile.title = `${metric.meaning}: ${formatCount(value)}${metric.isBytes ? " bytes" : ""}`;
        Object.assign(tile.dataset, {metric: metric.key, value});
        return tile;
    }));
}

function sparkline(entry) {
    const width = 64, height = 24, live = Array.from(liveOf(entry)), top = Math.max(1, ...live);
    const holder = element("span");
    const area = d3.svg.area().x((_, i) => i * width / (live.length - 1)).y0(height)
        .y1(value => (height - 1) * (1 - value / top));
    d3.select(holder).append("svg").attr({width, height}).append("path").attr("d", area(live));
    return holder;
}

const isRising = entry => !isDiff && overview.trends[entry.trend] === "rising";

function suspect(entry, metric) {
    const site = siteOf(entry), value = entry.whole[metric.key];
    const callers = framesOf(entry).slice(entry.own + 1, Math.min(entry.own + 4, entry.outer));
    const trends = {levelled: "levelled off", in_flight: "in flight", unknown: "", rising: formatRate(entry.rate)};
    const remark = !isDiff ? trends[overview.trends[entry.trend]] : entry.before.allocations === 0 ? "new" :
        entry.before.allocations + entry.whole.allocations === 0 ? "gone" :
            `from ${formatAmount(metric, entry.before[metric.key], false)}`;
    return button(`plain.suspect.${isRising(entry) ? "rising" : ""}`, () => revealEntry(entry),
        element("div", element("div.clip", element("span.name", site.name), " ", element("span.hint",
            placeOf(site, true))), element("div.clip.hint", callers.map(frame => `← ${frame.name}`).join(" "))),
        !isDiff && sparkline(entry),
        element("div.amount", element(`b.${isDiff ? changeClass(value) : ""}`, formatAmount(metric, value)),
            element(isRising(entry) ? "div.hint.bad" : "div.hint", entry.whole.missed_frees ? "unsure" : remark)));
}

function drawSuspects() {
    const metric = isDiff ? state.metric : METRICS[0], size = entry => Math.abs(entry.whole[metric.key]);
    const ranked = entries.filter(entry => !entry.pruned && size(entry)).sort((a, b) => size(b) - size(a));
    const rising = ranked.filter(isRising), others = ranked.filter(entry => !isRising(entry));
    const list = (items, count) => items.slice(0, count).map(entry => suspect(entry, metric));
    // Many small leaks must not hide the largest holders.
    const shown = Math.min(rising.length, mostRising || MOST_SUSPECTS - Math.min(others.length, 2));
    const showMore = () => {
        mostRising = shown + 50;
        drawSuspects();
    };
    if (isDiff) {
        fill(byId("suspects-title"), `Largest changes: ${metric.label.toLowerCase()}`);
        fill(byId("suspects"), ranked.length ? list(ranked, MOST_SUSPECTS) : element("p.empty", "No stack changed."));
        return;
    }
    const {is_doubtful: isDoubtful, sample_interval: isSampled} = overview.result;
    const verdict = isDoubtful || isSampled ?
        `What was recorded has ${ranked.length ? "no stack that keeps rising" : "nothing to list"}.` :
        ranked.length ? "No stack keeps rising." : "Nothing leaked.";
    fill(byId("suspects-title"), "Keeps rising",
        state.range && element("span.hint", "over the whole recording"),
        rising.length > shown && button("plain.hint.link", showMore, `${formatCount(rising.length - shown)} more`));
    byId("suspects-title").classList.toggle("bad", shown > 0);
    fill(byId("suspects"), shown ? list(rising, shown) : element("p.dim", verdict), others.length > 0 &&
        [element("h2.second", "Not freed, but not rising"),
            list(others, Math.max(MOST_SUSPECTS - (shown || 1), 2))]);
}
