/* Prints the allocation events of a Sysprof capture, as Sysprof's own library reads them. */
#include <inttypes.h>
#include <stdio.h>
#include <sysprof-capture.h>

int main(int argc, char **argv)
{
    SysprofCaptureReader *reader = argc == 2 ? sysprof_capture_reader_new(argv[1]) : NULL;
    if (!reader)
        return 1;
    printf("from %" PRId64 "\n", sysprof_capture_reader_get_start_time(reader));
    for (SysprofCaptureFrameType type; sysprof_capture_reader_peek_type(reader, &type);) {
        if (type != SYSPROF_CAPTURE_FRAME_ALLOCATION) {
            sysprof_capture_reader_skip(reader);
            continue;
        }
        const SysprofCaptureAllocation *event = sysprof_capture_reader_read_allocation(reader);
        printf("%" PRId64 " %d %d %d %" PRIx64 " %" PRId64, event->frame.time, event->frame.cpu, event->frame.pid,
               event->tid, event->alloc_addr, event->alloc_size);
        for (unsigned i = 0; i < event->n_addrs; i++)
            printf(" %" PRIx64, event->addrs[i]);
        putchar('\n');
    }
    sysprof_capture_reader_unref(reader);
    return 0;
}
