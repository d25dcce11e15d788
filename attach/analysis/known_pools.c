#include "attach/analysis/known_pools.h"

#include "attach/base/memory.h"

#define WHOLE_ARENA "it is freed only as a whole, so look for one that lives too long"
#define WHO_FILLS(options) "to see who fills it, record again with `" options "` and use `report --by bytes`"
#define HOOK(options) "record again with `" options "`"

const struct known_pool known_pools[] = {
    {
        .name = "GLib's slice allocator",
        .functions = {"g_slice_alloc", "slab_allocator_alloc_chunk"},
        .bypasses = {"g_malloc*"},
        /* Lists go back through g_slice_free_chain_with_offset(), which --hook-free cannot describe. */
        .advice = "start the program with G_SLICE=always-malloc, and record again",
    },
    {
        .name = "APR's bucket allocator",
        .functions = {"apr_bucket_alloc"},
        .advice = HOOK("--hook-alloc apr_bucket_alloc:1 --hook-free apr_bucket_free:1"),
    },
    {
        .name = "an APR pool",
        .functions = {"apr_palloc", "apr_pcalloc", "apr_pvsprintf"},
        .advice = WHOLE_ARENA "; " WHO_FILLS("--hook-alloc apr_palloc:2"),
    },
    {
        .name = "an nginx pool",
        .functions = {"ngx_palloc_block", "ngx_palloc_small", "ngx_palloc", "ngx_pnalloc", "ngx_pcalloc"},
        .bypasses = {"ngx_palloc_large", "ngx_alloc"},
        .advice = WHOLE_ARENA "; " WHO_FILLS("--hook-alloc ngx_palloc:2 --hook-alloc ngx_pnalloc:2"),
    },
    {
        .name = "a PostgreSQL memory context",
        .functions = {"AllocSetAlloc", "GenerationAlloc", "SlabAlloc", "BumpAlloc", "*AllocFromNewBlock",
                      "MemoryContextAlloc*", "palloc", "palloc0"},
        .bypasses = {"AllocSetAllocLarge", "GenerationAllocLarge", "BumpAllocLarge", "pg_malloc*"},
        .advice = "it is mostly freed as a whole, so find the one that grows with "
                  "pg_log_backend_memory_contexts(); " WHO_FILLS(
                      "--hook-alloc palloc:1 --hook-alloc palloc0:1 --hook-alloc MemoryContextAlloc:2"),
    },
    {
        .name = "an obstack",
        .functions = {"_obstack_newchunk"},
        .advice = "its macros cannot be hooked, so look for a missing obstack_free()",
    },
    {
        .name = "a talloc pool",
        .functions = {"talloc_pool", "_talloc_pool", "_talloc_pooled_object"},
        .is_filled_once = true,
        .advice = "one live piece keeps all of it, and talloc_report_full() lists the pieces",
    },
    {
        .name = "SQLite's lookaside",
        .functions = {"setupLookaside"},
        .is_filled_once = true,
        .advice = "it lasts as long as its connection, so look for a missing or failed sqlite3_close()",
    },
    {
        .name = "a Boost pool",
        .functions = {"boost::pool<>::*malloc*"},
        .advice = "its functions are inlined, so report its pieces with heapattach_report_alloc() and "
                  "heapattach_report_free(), or build with std::allocator",
    },
    {
        .name = "a std::pmr pool",
        .functions = {"std::pmr::unsynchronized_pool_resource::do_allocate"},
        .advice = HOOK("--hook-alloc _ZNSt3pmr28unsynchronized_pool_resource11do_allocateEmm:2 "
                       "--hook-free _ZNSt3pmr28unsynchronized_pool_resource13do_deallocateEPvmm:2"),
    },
    {
        .name = "a std::pmr pool",
        .functions = {"std::pmr::synchronized_pool_resource::do_allocate"},
        .advice = HOOK("--hook-alloc _ZNSt3pmr26synchronized_pool_resource11do_allocateEmm:2 "
                       "--hook-free _ZNSt3pmr26synchronized_pool_resource13do_deallocateEPvmm:2"),
    },
    {
        .name = "a std::pmr buffer",
        .functions = {"std::pmr::monotonic_buffer_resource::_M_new_buffer",
                      "std::pmr::monotonic_buffer_resource::do_allocate"},
        .advice = WHOLE_ARENA,
    },
    {
        .name = "a pool of libstdc++",
        .functions = {"__gnu_cxx::__pool_alloc_base::_M_refill", "__gnu_cxx::__pool_alloc_base::_M_allocate_chunk",
                      "__gnu_cxx::__pool<>::_M_reserve_block"},
        .advice = "start the program with GLIBCXX_FORCE_NEW=1, and record again",
    },
    {
        .name = "a protobuf Arena",
        .functions = {"google::protobuf::internal::*Arena*::*Allocate*",
                      "google::protobuf::internal::ArenaImpl::NewBlock", "google::protobuf::Arena::Allocate*"},
        .advice = WHOLE_ARENA,
    },
    {
        .name = "an LLVM BumpPtrAllocator",
        .functions = {"llvm::BumpPtrAllocatorImpl<>::StartNewSlab", "llvm::BumpPtrAllocatorImpl<>::Allocate*"},
        .advice = WHOLE_ARENA,
    },
    {
        .name = "memcached's slab allocator",
        .functions = {"do_slabs_newslab", "do_slabs_alloc"},
        .advice = "it grows up to the -m limit by design, and `stats slabs` shows what it holds; if this version's "
                  "slabs_alloc() takes a size, " HOOK("--hook-alloc slabs_alloc:1 --hook-free slabs_free:1"),
    },
    {
        .name = "one of Perl's arenas",
        .functions = {"Perl_more_sv", "S_more_sv", "Perl_more_bodies", "S_more_bodies"},
        .advice = "its macros cannot be hooked, so look for the values that pile up with a tool such as Devel::MAT",
    },
    {
        .name = "Python's allocator of small objects",
        .functions = {"_PyObject_ArenaMmap", "_PyObject_ArenaMalloc", "_PyMem_ArenaAlloc", "allocate_from_new_pool"},
        .advice = "start Python with PYTHONMALLOC=malloc, and record again",
    },
};

const size_t known_pool_count = LENGTH_OF(known_pools);
