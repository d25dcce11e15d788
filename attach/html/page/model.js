// The page's data, as entries.c and tables.c wrote it, and its figures for the range that is chosen.
/* global byId, basename, formatCount, formatSize, sum */
/* exported overview, isDiff, METRICS, state, entries, sites, edges, PRUNED, framesOf, siteOf, placeOf, liveOf,
   measure, addUp, formatAmount, setSearch, peakMoment, hasExactLeaks, stackCount, liveAreaOf, errorsOf, formatError */
"use strict";

const overview = JSON.parse(byId("overview-data").textContent);
const tables = JSON.parse(byId("entries-data").textContent);
const isDiff = overview.before !== null, stackCount = tables.stack_count;

const METRICS = [
    {key: "leaked_bytes", label: "Leaked", isBytes: true, meaning: "Allocated and not freed"},
    {key: "growth_bytes", label: "Growth", isBytes: true, meaning: "Live bytes at the end, less those at the start"},
    {key: "peak_bytes", label: "Peak", isBytes: true, meaning: "Live when the heap was largest"},
    {key: "allocations", label: "Allocations", isBytes: false, meaning: "Calls that allocated"},
    {key: "allocated_bytes", label: "Allocated", isBytes: true, meaning: "All bytes that were asked for"},
    {key: "temporary", label: "Temporary", isBytes: false, meaning: "Freed before the thread allocated again"},
];

// `range` is null, or the numbers of two edges.
const state = {metric: METRICS.find(metric => metric.key === overview.metric), range: null, search: ""};

// Where the timeline's buckets begin and end, in milliseconds. Several traces are laid over each other from 0.
const edges = (({timeline, traces, bucket_ms: bucketMs}) => {
    const start = traces.length === 1 && !isDiff ? traces[0].window.start_ms : 0;
    const length = Math.max(1, ...traces.map(trace => trace.window.end_ms - trace.window.start_ms));
    return [...timeline.map((_, i) => start + Math.min(i * bucketMs, length)), start + length];
})(overview.result);

const madeUpFrame = name => ({name, whole: "", file: "", module: "", line: 0, key: name, isMadeUp: true});
const PRUNED = madeUpFrame("(smaller stacks)"), NO_STACK = madeUpFrame("(no stack)");

const allFrames = [];
for (let at = 0; at < tables.frames.length; at += 5) {
    const [name, whole, file, module] = tables.frames.slice(at, at + 4).map(number => tables.strings[number]);
    // Between two builds, an offset in a module says nothing.
    const key = whole ? name : isDiff ? basename(module) : name;
    allFrames.push({name, whole, file, module, line: tables.frames[at + 4], key, isMatch: false});
}

const NO_FIGURES = Object.fromEntries(overview.keys.map(key => [key, 0]));

function named(values) {
    const figures = {...NO_FIGURES};
    for (let i = 0; i < values.length; i++)
        figures[overview.keys[i]] = values[i];
    return figures;
}

// `pruned` counts the stacks that an entry sums, and is 0 for a single one. `figures` are those of the range.
const entries = tables.entries.map(([site, node, own, outer, pruned, trend, rate, values, errors, ...rest]) => {
    const whole = named(values);
    return {
        site, node, own, outer, pruned, trend, rate, whole, figures: whole, isMatch: true,
        errors: errors.length ? named(errors) : null,
        before: isDiff ? named(rest[0]) : null,
        points: isDiff ? [] : rest[0],
        suppressedPoints: isDiff ? [] : rest[1],
    };
});

// Each site's entries. Site -1 is all that is left.
const sites = new Map();
for (const entry of entries)
    (sites.get(entry.site) || sites.set(entry.site, []).get(entry.site)).push(entry);

const siteErrors = new Map(tables.site_errors.map(([site, errors]) => [site, named(errors)]));

// The margins of a sampled trace. Of sums, they are known only for whole sites.
function errorsOf(site) {
    const all = sites.get(site);
    return all.length === 1 ? all[0].errors : all.every(entry => entry.isMatch) && siteErrors.get(site);
}

// A range has none.
const formatError = (metric, errors) => errors && errors[metric.key] && !state.range ?
    `± ${(metric.isBytes ? formatSize : formatCount)(errors[metric.key])}` : "";

// Innermost first.
function framesOf(entry) {
    if (!entry.frames) {
        entry.frames = [];
        for (let node = entry.node, back = 1; node >= 0 && back; node -= back) {
            entry.frames.push(allFrames[tables.nodes[2 * node]]);
            back = tables.nodes[2 * node + 1];
        }
    }
    return entry.frames;
}

const siteOf = entry => framesOf(entry)[entry.own] || (entry.site < 0 ? PRUNED : NO_STACK);

function placeOf(frame, isShort) {
    const path = frame.file || (isShort && !frame.whole ? "" : frame.module);
    return (isShort ? basename(path) : path) + (frame.file && frame.line ? `:${frame.line}` : "");
}

const POINT = {bucket: 0, allocations: 1, bytes: 2, temporary: 3, change: 4, leakedBlocks: 5, leaked: 6, size: 7};

// An entry's live bytes at each edge.
function liveOf(entry) {
    const live = new Float64Array(edges.length);
    for (const points of [entry.points, entry.suppressedPoints])
        for (let at = 0; at < points.length; at += POINT.size)
            live[points[at + POINT.bucket]] -= points[at + POINT.change];
    live[edges.length - 1] = entry.whole.live_bytes;
    for (let i = edges.length - 2; i >= 0; i--)
        live[i] += live[i + 1];
    return live;
}

// The sum of those, without listing them.
function liveAreaOf(entry) {
    let area = entry.whole.live_bytes * edges.length;
    for (const points of [entry.points, entry.suppressedPoints])
        for (let at = 0; at < points.length; at += POINT.size)
            area -= points[at + POINT.change] * (points[at + POINT.bucket] + 1);
    return area;
}

// The range's peak. Each stack's share is known for the highest of all; for another, `edge` is the nearest thing.
function peakMoment() {
    const {timeline, totals, traces} = overview.result, [first, end] = state.range;
    const moments = timeline.slice(first, end), bytes = Math.max(...moments.map(moment => moment.peak_bytes));
    const peakMs = traces[0].window.peak_ms;
    if (traces.length === 1 && bytes === totals.peak_bytes && peakMs >= edges[first] &&
        (peakMs < edges[end] || end === timeline.length))
        return {bytes, ms: peakMs};
    let edge = end;
    for (let i = end - 1; i >= Math.max(first, 1); i--)
        edge = timeline[i - 1].live_bytes >= timeline[edge - 1].live_bytes ? i : edge;
    return {bytes, edge};
}

function measureEntry(entry, [first, end], peak) {
    const figures = named([]);
    figures.missed_frees = entry.whole.missed_frees;
    figures.peak_bytes = peak.edge ? entry.whole.live_bytes : entry.whole.peak_bytes;
    for (const points of [entry.points, entry.suppressedPoints]) {
        for (let at = 0; at < points.length; at += POINT.size) {
            const bucket = points[at + POINT.bucket];
            if (peak.edge && bucket >= peak.edge)
                figures.peak_bytes -= points[at + POINT.change];
            if (bucket < first || bucket >= end)
                continue;
            figures.allocations += points[at + POINT.allocations];
            figures.allocated_bytes += points[at + POINT.bytes];
            figures.temporary += points[at + POINT.temporary];
            figures.leaked_allocations += points[at + POINT.leakedBlocks];
            figures.leaked_bytes += points[at + POINT.leaked];
            if (points === entry.points)
                figures.growth_bytes += points[at + POINT.change];
        }
    }
    return figures;
}

// If not, a range's leaked blocks are those that were also left at the end of the recording.
const hasExactLeaks = () => Boolean(tables.spans) && !overview.min_age_ms;

// Sets each entry's figures to those of the range.
function measure() {
    const peak = state.range && peakMoment(), spans = state.range && tables.spans || [];
    for (const entry of entries)
        entry.figures = state.range ? measureEntry(entry, state.range, peak) : entry.whole;
    for (let at = 0; at < spans.length; at += 6) {
        const [first, end] = state.range, birth = spans[at + 1], death = spans[at + 2];
        const figures = entries[spans[at]].figures;
        if (birth >= first && birth < end && death >= end && hasExactLeaks()) {
            figures.leaked_allocations += spans[at + 3];
            figures.leaked_bytes += spans[at + 4];
        } else if (birth < first && death >= first && death < end) {
            figures.temporary -= spans[at + 5];
        }
    }
}

const addUp = (list, key) => sum(list, entry => entry.figures[key]);

function formatAmount(metric, value, isChange = isDiff) {
    const sign = value > 0 && (isChange || metric.key === "growth_bytes") ? "+" : "";
    const isEstimate = overview.result.sample_interval || isDiff && overview.before.sample_interval;
    return (isEstimate && value ? "~" : "") + sign + (metric.isBytes ? formatSize : formatCount)(value);
}

function setSearch(text) {
    state.search = text.trim().toLowerCase();
    const holds = name => name.toLowerCase().includes(state.search);
    for (const frame of allFrames)
        frame.isMatch = state.search !== "" && [frame.name, frame.whole, placeOf(frame), frame.module].some(holds);
    for (const entry of entries)
        entry.isMatch = !state.search || framesOf(entry).some(frame => frame.isMatch);
}
