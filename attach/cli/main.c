/* The entry point of the heapattach command. */
#include "attach/cli/help.h"
#include "attach/cli/print.h"

#include <errno.h>

static int dispatch(const struct arguments *arguments)
{
    if (arguments->help)
        help_print(arguments->command);
    else if (arguments->version)
        puts("heapattach " HEAPATTACH_VERSION);
    else
        return arguments->command->run(arguments);
    return STATUS_SUCCESS;
}

/* A script must not take output that was cut short for the whole. */
static bool flush_output(void)
{
    errno = EIO;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    print_message("cannot write to standard output: %m");
    return false;
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    struct error error;
    int status = STATUS_USAGE;
    if (arguments_parse(&arguments, argc, argv, &error))
        status = dispatch(&arguments);
    else
        print_error(&error);
    arguments_deinit(&arguments);
    return status == STATUS_FAILED || flush_output() ? status : STATUS_FAILED;
}
