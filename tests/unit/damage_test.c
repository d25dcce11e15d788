/* Damage to a compressed trace never reads as a whole trace with other text. */
#include "attach/base/memory.h"
#include "attach/base/zstd_writer.h"
#include "attach/trace/input.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FRAMES = 4, MOST_BYTES = 8192 };

struct packed_text {
    char text[MOST_BYTES];
    unsigned char bytes[MOST_BYTES];
    size_t text_size, size;
    size_t frame_ends[FRAMES];
};

static void store(void *context, const void *bytes, size_t size)
{
    struct packed_text *packed = context;
    memcpy(packed->bytes + packed->size, bytes, size);
    packed->size += size;
}

static void pack(struct packed_text *packed)
{
    struct zstd_writer writer;
    zstd_writer_init(&writer, store, packed);
    for (unsigned frame = 0; frame < FRAMES; frame++) {
        zstd_writer_set_effort(&writer, (struct zstd_effort){.level = 1, .window_log = 12});
        for (unsigned i = 0; i < 40; i++) {
            char *line = packed->text + packed->text_size;
            packed->text_size += (size_t)sprintf(line, "+ %x\n", (frame * 40 + i) * i % 97);
            zstd_writer_write(&writer, line, strlen(line));
            if (i == 20)
                zstd_writer_flush(&writer);
        }
        zstd_writer_finish(&writer);
        packed->frame_ends[frame] = packed->size;
    }
    zstd_writer_deinit(&writer);
}

enum damage_outcome { SAME_TEXT, NOTICED, OTHER_TEXT };

/* Text that stops early lacks the trace's last line, which a reader notices too. */
static enum damage_outcome unpack(const struct packed_text *packed, const unsigned char *bytes, size_t size)
{
    int fd = memfd_create("trace", 0);
    assert_int_equal(write(fd, bytes, size), size);
    char *path = xasprintf("/proc/self/fd/%d", fd);
    struct error error;
    struct input *input = input_open(path, &error);
    const char *text;
    size_t count = 0, piece;
    bool ok, differs = false;
    for (; (ok = input_read(input, &text, &piece, &error)) && piece; count += piece)
        differs |= count + piece > packed->text_size || memcmp(packed->text + count, text, piece) != 0;
    ok &= !input_is_cut(input);
    input_close(input);
    free(path);
    close(fd);
    return !ok ? NOTICED : differs ? OTHER_TEXT : count == packed->text_size ? SAME_TEXT : NOTICED;
}

TEST(no_flipped_bit_changes_the_text_unseen)
{
    struct packed_text packed = {0};
    pack(&packed);
    assert_int_equal(unpack(&packed, packed.bytes, packed.size), SAME_TEXT);
    /* Without its first four bytes the file is no zstd stream, and so no trace. */
    for (size_t bit = 32; bit < packed.size * 8; bit++) {
        packed.bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
        assert_int_not_equal(unpack(&packed, packed.bytes, packed.size), OTHER_TEXT);
        packed.bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
    }
}

TEST(a_frame_that_is_lost_repeated_or_moved_is_noticed)
{
    static const char *const orders[] = {"023", "013", "01123", "0213", "0132", "123"};
    struct packed_text packed = {0};
    pack(&packed);
    for (size_t i = 0; i < LENGTH_OF(orders); i++) {
        struct packed_text changed = {0};
        for (const char *digit = orders[i]; *digit; digit++) {
            size_t start = *digit == '0' ? 0 : packed.frame_ends[*digit - '1'];
            store(&changed, packed.bytes + start, packed.frame_ends[*digit - '0'] - start);
        }
        assert_int_equal(unpack(&packed, changed.bytes, changed.size), NOTICED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_flipped_bit_changes_the_text_unseen),
        cmocka_unit_test(a_frame_that_is_lost_repeated_or_moved_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
