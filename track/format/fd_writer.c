#include "track/format/fd_writer.h"

#include "track/base/utf8.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>

enum {
    MAX_TEXT = 3900, /* With its line's other fields, within the 4094 bytes that heaptrack's interpreter takes. */
    MAX_STR = 60000,
};

int fd_write_all(int fd, const char *bytes, size_t size)
{
    while (size) {
        long written = SYSCALL(SYS_write, fd, bytes, size);
        if (written == -EAGAIN) {
            SYSCALL(SYS_ppoll, (&(struct pollfd){.fd = fd, .events = POLLOUT}), 1, NULL, NULL);
        } else if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (written != -EINTR) {
            return (int)-written;
        }
    }
    return 0;
}

void fd_writer_init(struct fd_writer *writer, int (*deliver)(void *, const char *, size_t), void *context)
{
    writer->cursor = writer->buffer;
    writer->deliver = deliver;
    writer->context = context;
    writer->error = 0;
}

void fd_writer_flush(struct fd_writer *writer)
{
    if (!writer->error && writer->cursor != writer->buffer)
        writer->error = writer->deliver(writer->context, writer->buffer, (size_t)(writer->cursor - writer->buffer));
    writer->cursor = writer->buffer;
}

/* The length of the character that the text starts with, or 0 if its first byte must be escaped. */
static size_t printable_length(const char *text)
{
    uint32_t character;
    size_t length = utf8_decode(text, &character);
    return utf8_is_control(character) || character == '\\' ? 0 : length;
}

static char *put_byte(char *out, uint8_t byte)
{
    uint64_t digits = hex_digits((uint32_t)byte << 24);
    memcpy(out, &digits, 2);
    return out + 2;
}

static char *put_text(char *out, const char *text, size_t limit)
{
    for (const char *end = out + limit - 4; *text && out <= end;) {
        size_t length = printable_length(text);
        if (!length) {
            *out++ = '\\';
            *out++ = 'x';
            out = put_byte(out, (uint8_t)*text++);
        }
        while (length--)
            *out++ = *text++;
    }
    return out;
}

static char *put_counted_text(char *out, const char *text)
{
    char *escaped = out + 16;
    size_t length = (size_t)(put_text(escaped, text, MAX_STR) - escaped);
    out = put_hex(out, length);
    *out++ = ' ';
    return (char *)memmove(out, escaped, length) + length;
}

void fd_writer_line(struct fd_writer *writer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *out = fd_writer_reserve(writer, MAX_STR + 2 * MAX_TEXT);
    for (; *format; format++) {
        if (*format != '%') {
            *out++ = *format;
        } else if (*++format == 'x') {
            out = put_hex(out, va_arg(arguments, uint64_t));
        } else if (*format == 's') {
            out = stpcpy(out, va_arg(arguments, const char *));
        } else if (*format == 't') {
            out = put_text(out, va_arg(arguments, const char *), MAX_TEXT);
        } else if (*format == 'S') {
            out = put_counted_text(out, va_arg(arguments, const char *));
        } else {
            const uint8_t *bytes = va_arg(arguments, const uint8_t *);
            for (size_t size = va_arg(arguments, size_t); size--;)
                out = put_byte(out, *bytes++);
        }
    }
    *out++ = '\n';
    writer->cursor = out;
    va_end(arguments);
}
