#include "attach/record/control/reply.h"

#include "attach/base/memory.h"

#include <stdlib.h>
#include <unistd.h>

void reply_init(struct reply *reply)
{
    *reply = (struct reply){0};
    reply->output = xchecked(open_memstream(&reply->output_text, &reply->output_size));
    reply->remarks = xchecked(open_memstream(&reply->remarks_text, &reply->remarks_size));
}

void reply_deinit(struct reply *reply)
{
    fclose(reply->output);
    fclose(reply->remarks);
    free(reply->output_text);
    free(reply->remarks_text);
}

void reply_worsen(struct reply *reply, enum reply_result result)
{
    reply->result = result > reply->result ? result : reply->result;
}

void reply_flush(const struct reply *reply)
{
    fflush(reply->output);
    fflush(reply->remarks);
}

void reply_append(struct reply *reply, const struct reply *more)
{
    reply_flush(more);
    reply_worsen(reply, more->result);
    fputs(more->output_text, reply->output);
    fputs(more->remarks_text, reply->remarks);
}

bool reply_write(const struct reply *reply, int fd)
{
    reply_flush(reply);
    return dprintf(fd, "%s%c%s%c%d", reply->output_text, 0, reply->remarks_text, 0, reply->result) > 0;
}

bool reply_read(struct reply *reply, int fd)
{
    FILE *stream = xchecked(fdopen(dup(fd), "r"));
    char *output = NULL, *remarks = NULL;
    bool has_texts = getdelim(&output, &(size_t){0}, 0, stream) > 0 && getdelim(&remarks, &(size_t){0}, 0, stream) > 0;
    int result = has_texts ? getc(stream) - '0' : -1;
    bool is_whole = result >= RESULT_DONE && result <= RESULT_FAILED;
    if (is_whole) {
        fputs(output, reply->output);
        fputs(remarks, reply->remarks);
        reply_worsen(reply, (enum reply_result)result);
    }
    free(output);
    free(remarks);
    fclose(stream);
    return is_whole;
}
