#include "attach/ptrace/transfer.h"

#include "attach/process/descriptor.h"
#include "attach/process/procfs.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/major.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

/* How a call says what to move. */
enum data_form {
    FORM_BUFFER,  /* An address, with the size in the next argument. */
    FORM_VECTOR,  /* An array of struct iovec, with its length in the next argument. */
    FORM_MESSAGE, /* A struct msghdr. */
    FORM_COUNT,   /* Only a size: the kernel moves the offsets on by itself. */
};

enum { NONE = -1, SPLICE_FLAGS_ARGUMENT = 5 };

static const struct transfer_call {
    long number;
    bool receives;
    enum data_form form;
    int descriptor, data, socket_flags; /* Which arguments these are. */
} transfer_calls[] = {
    {SYS_write, false, FORM_BUFFER, 0, 1, NONE},    {SYS_read, true, FORM_BUFFER, 0, 1, NONE},
    {SYS_pwrite64, false, FORM_BUFFER, 0, 1, NONE}, {SYS_pread64, true, FORM_BUFFER, 0, 1, NONE},
    {SYS_writev, false, FORM_VECTOR, 0, 1, NONE},   {SYS_readv, true, FORM_VECTOR, 0, 1, NONE},
    {SYS_pwritev, false, FORM_VECTOR, 0, 1, NONE},  {SYS_preadv, true, FORM_VECTOR, 0, 1, NONE},
    {SYS_pwritev2, false, FORM_VECTOR, 0, 1, NONE}, {SYS_preadv2, true, FORM_VECTOR, 0, 1, NONE},
    {SYS_sendto, false, FORM_BUFFER, 0, 1, 3},      {SYS_recvfrom, true, FORM_BUFFER, 0, 1, 3},
    {SYS_sendmsg, false, FORM_MESSAGE, 0, 1, 2},    {SYS_recvmsg, true, FORM_MESSAGE, 0, 1, 2},
    {SYS_sendfile, false, FORM_COUNT, 0, 3, NONE},  {SYS_copy_file_range, false, FORM_COUNT, 2, 4, NONE},
    {SYS_splice, false, FORM_COUNT, 2, 4, NONE},    {SYS_getrandom, true, FORM_BUFFER, NONE, 0, NONE},
};

static const struct transfer_call *find_call(long number)
{
    for (size_t i = 0; i < LENGTH_OF(transfer_calls); i++)
        if (transfer_calls[i].number == number)
            return &transfer_calls[i];
    return NULL;
}

static int socket_flags(const struct transfer_call *call, const uint64_t *arguments)
{
    return call->socket_flags == NONE ? 0 : (int)arguments[call->socket_flags];
}

/* /dev/null, zero, full, random and urandom. Their driver also has /dev/kmsg, where a read gives one record. */
static bool is_endless_device(const struct descriptor_kind *kind)
{
    unsigned number = minor(kind->device);
    return S_ISCHR(kind->mode) && major(kind->device) == MEM_MAJOR &&
           (number == 3 || number == 5 || (number >= 7 && number <= 9));
}

/* A copy stops at RLIMIT_FSIZE, and one more call would raise SIGXFSZ. */
static bool has_reached_size_limit(const struct process *process, const struct descriptor_kind *kind)
{
    static const char key[] = "Max file size";
    char *limits = procfs_read(process->directory, "limits");
    char *number = limits ? strstr(limits, key) : NULL;
    uint64_t limit = number ? strtoull(number + strlen(key), NULL, 10) : 0; /* "unlimited" gives 0. */
    free(limits);
    return limit && kind->size >= limit;
}

/* How many of `size` bytes the call moves before it returns, if no signal, error or end of file comes first. */
static uint64_t awaited_size(const struct process *process, const struct transfer_call *call, const uint64_t *arguments,
                             uint64_t size)
{
    if (call->descriptor == NONE)
        return size;
    int descriptor = (int)arguments[call->descriptor], flags = socket_flags(call, arguments);
    struct descriptor_kind kind;
    /* With MSG_ZEROCOPY the kernel numbers the calls for the program, and would count one too many. */
    if (flags & (MSG_DONTWAIT | MSG_OOB | MSG_ERRQUEUE | MSG_ZEROCOPY) ||
        !descriptor_read_kind(process, descriptor, &kind))
        return 0;
    /* /dev/urandom, /dev/zero and the copying calls look for signals between pages, although they never wait. */
    if (is_endless_device(&kind))
        return size;
    if (S_ISREG(kind.mode) || S_ISBLK(kind.mode))
        return call->form == FORM_COUNT && !has_reached_size_limit(process, &kind) ? size : 0;
    if (kind.flags & O_NONBLOCK)
        return 0;
    if (!call->receives) {
        bool fills_pipe_once = S_ISFIFO(kind.mode) && call->form == FORM_COUNT;
        return (S_ISFIFO(kind.mode) && !fills_pipe_once) || S_ISSOCK(kind.mode) || kind.is_terminal ? size : 0;
    }
    if (!S_ISSOCK(kind.mode) && !kind.is_terminal)
        return 0;
    struct descriptor_settings settings = descriptor_read_settings(process, descriptor, &kind);
    return flags & MSG_WAITALL && settings.is_stream ? size : MIN(size, settings.least_read);
}

/* The program's buffers, as an array whatever the form of the call. */
struct transfer_buffers {
    struct msghdr message; /* Its msg_iov and msg_iovlen are filled in for FORM_VECTOR too. */
    struct iovec items[IOV_MAX];
    uint64_t size;
};

static void *as_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): it is for the process, not for us. */
}

static bool read_buffers(const struct process *process, const struct transfer_call *call, const uint64_t *arguments,
                         struct transfer_buffers *buffers)
{
    const uint64_t *data = &arguments[call->data];
    struct msghdr *message = &buffers->message;
    *message = (struct msghdr){.msg_iov = as_pointer(data[0]), .msg_iovlen = data[1]};
    buffers->size = call->form == FORM_BUFFER ? data[1] : call->form == FORM_COUNT ? data[0] : 0;
    if (call->form == FORM_BUFFER || call->form == FORM_COUNT)
        return true;
    if ((call->form == FORM_MESSAGE && !process_read(process, data[0], message, sizeof *message)) ||
        message->msg_iovlen > IOV_MAX ||
        !process_read(process, (uintptr_t)message->msg_iov, buffers->items, message->msg_iovlen * sizeof(struct iovec)))
        return false;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        buffers->size += buffers->items[i].iov_len;
    /* The kernel has overwritten the size of that buffer, and without one the rest would lose descriptors. */
    return !(call->receives && message->msg_control);
}

static void point_to_messages(struct cpu_continuation *continuation, uint64_t data_address)
{
    continuation->first[1] = data_address + offsetof(struct transfer_data, first);
    continuation->second[1] = data_address + offsetof(struct transfer_data, second);
}

/* The first call finishes the buffer that was begun. A second takes the others from the program's own array. */
static void plan_vectors(const struct transfer_call *call, const struct transfer_buffers *buffers, uint64_t left,
                         struct cpu_continuation *continuation, struct transfer_data *data, uint64_t data_address)
{
    size_t index = 0;
    uint64_t offset = continuation->done;
    for (; index + 1 < buffers->message.msg_iovlen && offset >= buffers->items[index].iov_len; index++)
        offset -= buffers->items[index].iov_len;
    continuation->first_size = MIN(buffers->items[index].iov_len - offset, left);
    continuation->has_second = continuation->first_size < left;
    memcpy(continuation->second, continuation->first, sizeof continuation->second);

    uint64_t vector = data_address + offsetof(struct transfer_data, vector);
    uint64_t others = (uintptr_t)buffers->message.msg_iov + (index + 1) * sizeof(struct iovec);
    size_t other_count = buffers->message.msg_iovlen - index - 1;
    data->vector =
        (struct iovec){as_pointer((uintptr_t)buffers->items[index].iov_base + offset), continuation->first_size};
    data->first = (struct msghdr){.msg_iov = as_pointer(vector), .msg_iovlen = 1};
    data->second = (struct msghdr){.msg_iov = as_pointer(others), .msg_iovlen = other_count};
    if (call->form == FORM_MESSAGE) {
        point_to_messages(continuation, data_address);
    } else {
        continuation->first[1] = vector;
        continuation->first[2] = 1;
        continuation->second[1] = others;
        continuation->second[2] = other_count;
    }
}

bool transfer_plan_rest(const struct process *process, struct cpu_continuation *continuation,
                        struct transfer_data *data, uint64_t data_address)
{
    const struct transfer_call *call = find_call(continuation->number);
    uint64_t *arguments = continuation->first, done = continuation->done;
    struct transfer_buffers buffers;
    if (!call || !read_buffers(process, call, arguments, &buffers))
        return false;
    /* No call moves more than this. */
    uint64_t size = MIN(buffers.size, (uint64_t)(INT_MAX & -getpagesize()));
    uint64_t awaited = done < size ? awaited_size(process, call, arguments, size) : 0;
    if (done >= awaited)
        return false;

    if (socket_flags(call, arguments) & MSG_PEEK) {
        continuation->done = 0;
    } else if (call->form == FORM_BUFFER) {
        arguments[call->data] += done;
        arguments[call->data + 1] = awaited - done;
    } else if (call->form == FORM_COUNT) {
        arguments[call->data] = awaited - done;
    } else {
        plan_vectors(call, &buffers, awaited - done, continuation, data, data_address);
        /* With all the other buffers, a second read would wait for the whole of SO_RCVLOWAT or VMIN once more. */
        if (continuation->has_second && awaited < size)
            return false;
    }
    /* Once it has moved something, splice does not wait for its pipe to fill again. */
    if (call->number == SYS_splice)
        arguments[SPLICE_FLAGS_ARGUMENT] |= SPLICE_F_NONBLOCK;
    return true;
}

bool transfer_avoid_sigpipe(const struct process *process, struct cpu_continuation *continuation, uint64_t data_address)
{
    uint64_t *arguments = continuation->first;
    long number = continuation->number;
    struct descriptor_kind kind;
    if ((number != SYS_write && number != SYS_writev && number != SYS_sendto && number != SYS_sendmsg) ||
        !descriptor_read_kind(process, (int)arguments[0], &kind) || !S_ISSOCK(kind.mode))
        return false;
    if (number == SYS_write) {
        continuation->number = SYS_sendto;
        arguments[3] = arguments[4] = arguments[5] = 0;
    } else if (number == SYS_writev) {
        continuation->number = SYS_sendmsg;
        point_to_messages(continuation, data_address);
        arguments[2] = 0;
    }
    arguments[find_call(continuation->number)->socket_flags] |= MSG_NOSIGNAL;
    continuation->second[2] = arguments[2];
    return true;
}

bool transfer_awaits_more_than_a_byte(const struct process *process, long number, const uint64_t *arguments)
{
    const struct transfer_call *call = find_call(number);
    return call && call->receives && awaited_size(process, call, arguments, 2) > 1;
}

bool transfer_can_continue(const struct process *process, long number, const uint64_t *arguments)
{
    struct cpu_continuation continuation = {.number = number};
    struct transfer_data data;
    memcpy(continuation.first, arguments, sizeof continuation.first);
    return transfer_plan_rest(process, &continuation, &data, 0);
}
