"""A report says when its callers only refilled a pool, and folds the wrappers above an allocator."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import compile_target, heapattach, report_json, run
from tracegen import Recording


def leak(*stack, size=8192, count=16, recording=None):
    recording = recording or Recording()
    for _ in range(count):
        recording.allocate((*stack, "serve", "main"), size)
    recording.tick()
    return recording


def notes(trace, *arguments):
    return [text for text in report_json(trace, *arguments)["warnings"] if "is held by" in text]


@pytest.mark.parametrize("stack, function, advice", [
    (["allocator_memalign", "slab_allocator_alloc_chunk", "magazine_cache_pop_magazine", "g_slice_alloc"],
     "slab_allocator_alloc_chunk", "G_SLICE=always-malloc"),
    (["allocator_alloc", "apr_palloc", "apr_pstrdup"], "apr_palloc", "`--hook-alloc apr_palloc:2`"),
    (["apr_allocator_alloc", "apr_bucket_alloc"], "apr_bucket_alloc", "--hook-free apr_bucket_free:1"),
    (["ngx_memalign", "ngx_palloc_block.isra.0", "ngx_pcalloc"], "ngx_pcalloc", "only as a whole"),
    (["AllocSetAllocFromNewBlock", "palloc"], "palloc", "pg_log_backend_memory_contexts"),
    (["__talloc_with_prefix", "_talloc_pool", "talloc_pool"], "talloc_pool", "only created it"),
    (["sqlite3MemMalloc", "sqlite3Malloc", "setupLookaside"], "setupLookaside", "sqlite3_close"),
    (["boost::pool<boost::default_user_allocator_new_delete>::malloc_need_resize()"],
     "boost::pool<>::malloc_need_resize", "heapattach_report_alloc"),
    (["google::protobuf::internal::SerialArena::AllocateNewBlock(unsigned long)"],
     "google::protobuf::internal::SerialArena::AllocateNewBlock", "only as a whole"),
    (["llvm::allocate_buffer(unsigned long, unsigned long)",
      "llvm::BumpPtrAllocatorImpl<llvm::MallocAllocator, 4096ul, 4096ul, 128ul>::StartNewSlab()"],
     "llvm::BumpPtrAllocatorImpl<>::StartNewSlab", "only as a whole"),
    (["memory_allocate", "do_slabs_newslab"], "do_slabs_newslab", "stats slabs"),
    (["Perl_safesysmalloc", "Perl_more_sv"], "Perl_more_sv", "Devel::MAT"),
    (["_PyMem_ArenaAlloc", "new_arena"], "_PyMem_ArenaAlloc", "PYTHONMALLOC=malloc"),
    (["xmalloc", "pool_grow", "pool_alloc.part.0"], "pool_alloc", "`--hook-alloc pool_alloc:N --hook-free FUNCTION:N`"),
    (["take_pages", "slab_refill"], "slab_refill", "--hook-alloc FUNCTION:N"),
    (["leveldb::Arena::AllocateNewBlock(unsigned long)"], "leveldb::Arena::AllocateNewBlock", "alloc FUNCTION:N"),
    (["GPUPoolAddChunk"], "GPUPoolAddChunk", "looks like a pool")], ids=lambda value: str(value)[:24])
def test_a_pool_is_named_with_the_next_step(stack, function, advice):
    [note] = notes(leak(*stack).save())
    assert note.startswith("128 KiB") and f"({function})" in note and advice in note


@pytest.mark.parametrize("stack", [
    "thread_pool_grow", "ThreadPool::allocate()", "HTTPConnectionPool::get()", "db_pool_get", "arena_get2",
    "je_arena_extent_alloc_large", "spool_alloc", "pool_target", "pool_new", "pool_add", "PoolAllocTest::run()",
    "read_file parse pool_get", "g_malloc g_slice_alloc", "ngx_alloc ngx_palloc_large ngx_palloc",
    "AllocSetAllocLarge palloc", "PyMem_RawMalloc _PyObject_Malloc", "g_slice_alloc0", "a b c d e apr_palloc"])
def test_other_things_get_no_note(stack):
    assert not notes(leak(*stack.split()).save())


def test_a_pool_needs_large_blocks_and_a_notable_share():
    assert not notes(leak("pool_alloc", size=64, count=4096).save())
    assert not notes(leak("pool_alloc", count=1).save())
    assert not notes(leak("pool_alloc", recording=leak("load", size=1 << 20)).save())
    trace = leak("pool_alloc").save()
    Path("known").write_text("leak:pool_alloc\n")
    assert notes(trace) and not notes(trace, "--suppressions", "known") and not notes(trace, "--match", "other")


def test_the_stacks_of_a_pool_add_up_and_the_largest_pools_come_first():
    recording = Recording()
    for caller in range(40):
        leak("apr_palloc", f"caller{caller}", count=1, recording=recording)
    for name, count in ("a", 10), ("b", 30), ("c", 20):
        leak(f"{name}_pool_get", count=count, recording=recording)
    assert [re.search(r"\((\w+)\)", note)[1] for note in notes(recording.save())] == [
        "apr_palloc", "b_pool_get", "c_pool_get"]


@pytest.mark.parametrize("kind", ["profile", "summary", "heaptrack"])
def test_every_output_has_the_note_and_no_verdict_changes(kind):
    trace = leak("pool_alloc").save(kind=kind)
    [note] = notes(trace)
    assert "only happened to refill" in note
    assert f"Note: {note}" in heapattach("report", "--no-fold", trace).stdout
    for limit, status in ("1M", 0), ("1k", 1):
        assert note in heapattach("check", "--max-leaked", limit, trace, status=status).stdout
    assert note in json.loads(heapattach("check", "--json", "--max-leaked", "1M", trace).stdout)["warnings"]


@pytest.mark.parametrize("pool, advice", [
    ("own", "--hook-alloc node_pool_get:N"), ("pool_alloc", "GLIBCXX_FORCE_NEW"), ("mt_alloc", "GLIBCXX_FORCE_NEW"),
    ("unsynchronized", "28unsynchronized"), ("synchronized", "26synchronized"), ("monotonic", "only as a whole"),
    ("obstack", "obstack_free")])
def test_real_pools_are_recognised(pool, advice):
    program = compile_target("pooled_list.cpp")
    closing = heapattach("run", "-o", "trace", "--", program, pool).stderr
    [note] = notes("trace")
    assert advice in note and note in closing
    library = run("g++", "-print-file-name=libstdc++.so").stdout.strip()
    for symbol in re.findall(r"_ZN\w+", note):
        assert symbol in run("nm", "-D", library).stdout
    if advice == "GLIBCXX_FORCE_NEW":
        heapattach("run", "-o", "direct", "--", program, pool, env={**os.environ, advice: "1"})
        assert not notes("direct")


@pytest.mark.parametrize("wrapper", [
    "zmalloc.part.0", "ztrymalloc_usable_internal.lto_priv.0", "zstrdup.lto_priv.0", "zcalloc_num", "valkey_malloc",
    "valkey_realloc.part.0", "valkey_malloc_cache_aligned", "g_slice_alloc0", "g_slice_copy", "__rust_alloc_zeroed",
    "__rustc::__rust_alloc", "__rustc[5224e6b81cd82a8f]::__rust_realloc", "_RNvCs691rhTbG0Ee_7___rustc12___rust_alloc",
    "__rdl_alloc", "<tikv_jemallocator::Jemalloc as core::alloc::global::GlobalAlloc>::alloc",
    "<mimalloc::MiMalloc as core::alloc::global::GlobalAlloc>::alloc::h0123456789abcdef",
    "<u8 as alloc::vec::spec_from_elem::SpecFromElem>::from_elem::<alloc::alloc::Global>",
    "mongo::mongoMalloc(unsigned long)", "mongo::mongoRealloc(void*, unsigned long)"])
def test_a_wrapper_is_folded(wrapper):
    assert re.search(r"^ +serve .* via ", heapattach("report", leak(wrapper).save()).stdout, re.MULTILINE)


def test_the_stack_of_a_thread_starts_at_its_creator():
    recording = leak("allocate_stack", "__pthread_create_2_1")
    recording.line("#m 4 1 0 1 801000 0 0 0 20022")
    report = heapattach("report", "--mmap", recording.save()).stdout
    assert re.search(r"\[stack\]\n +serve .* via pthread_create\n", report)
