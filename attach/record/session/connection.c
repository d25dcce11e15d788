#include "attach/record/session/connection.h"

#include "attach/base/clock.h"
#include "attach/record/common/channel_file.h"
#include "attach/record/common/messages.h"

#include <signal.h>
#include <unistd.h>

#define TIME_TO_START (50 * MILLISECOND)

/* A process that is starting loads more modules after the hooks were planned. One that always does is taken as it is.
 */
enum { MOST_PLANS = 3 };

static void drop_channel(struct connection *connection)
{
    if (connection->channel) {
        alive_flag_release(&connection->alive_flag);
        channel_file_unmap(connection->channel);
    }
    connection->channel = NULL;
}

static bool take_channel(void *context, int descriptor, struct error *error)
{
    struct connection *connection = context;
    const struct session_setup *setup = connection->setup;
    drop_channel(connection);
    struct channel *channel = connection->channel = channel_file_map(descriptor, error);
    bool needs_listener = connection->context->options->settings.children && setup->offered_channel < 0;
    if (channel && needs_listener) {
        offer_listener_destroy(connection->listener);
        connection->listener = offer_listener_create(descriptor, connection->context->offers, setup->tree);
    }
    close(descriptor);
    if (!channel)
        return false;
    if (needs_listener && !connection->listener)
        return error_set(error, MESSAGE_NO_THREAD);
    /* One that made an offer waits for us only until the channel is on. */
    if (setup->offered_channel >= 0 || setup->is_newcomer)
        memory_lines_measure_start(connection->memory_lines, channel, setup->is_newcomer && !setup->is_from_start);
    stamp_clock_init(&connection->clock);
    channel->settings = connection->context->options->settings;
    channel->settings.use_cpu_counter = connection->clock.uses_cpu_counter;
    coverage_write_plan(&connection->coverage, &channel->entry_plan);
    alive_flag_hold(&connection->alive_flag, &channel->alive_flag);
    if (!atomic_compare_exchange_strong(&channel->state, &(uint32_t){CHANNEL_OPENED}, CHANNEL_ON))
        return error_set(error, "it did not wait for the recorder");
    futex_wake(&channel->state, 1);
    return true;
}

/* The user asked for something that cannot be had. A program that `run` has started has not done anything yet. */
static bool give_up_for_names(struct connection *connection)
{
    const struct session_setup *setup = connection->setup;
    struct error ignored;
    if (setup->offered_channel >= 0)
        kill(setup->process.pid, SIGKILL);
    if (connection->channel)
        connection->channel->state = CHANNEL_OFF;
    if (connection->channel && setup->offered_channel < 0)
        injection_stop(&setup->process, &connection->context->options->injection, &ignored);
    return false;
}

static bool plan_hooks(struct connection *connection, struct error *error)
{
    coverage_deinit(&connection->coverage);
    coverage_init(&connection->coverage, &connection->setup->process, &connection->context->options->hooks);
    return !connection->setup->needs_named_functions || coverage_check_names(&connection->coverage, error);
}

static bool check_hooks(struct connection *connection, struct error *error)
{
    return coverage_note_gaps(&connection->coverage, connection->setup->is_from_start, error) ||
           !connection->setup->needs_named_functions || give_up_for_names(connection);
}

static bool plan_for_attaching(void *context, uint64_t *modules_hash, struct error *error)
{
    struct connection *connection = context;
    connection->lacks_names = !plan_hooks(connection, error);
    *modules_hash = ++connection->plan_count < MOST_PLANS ? connection->coverage.modules_hash : 0;
    return !connection->lacks_names;
}

static bool attach_to_process(struct connection *connection, struct error *error)
{
    struct injection_options options = connection->context->options->injection;
    options.cancel = connection->cancel;
    const struct injection_callbacks callbacks = {plan_for_attaching, take_channel, connection};
    for (;;) {
        struct injection_outcome outcome = {0};
        connection->lacks_names = false;
        bool is_attached = injection_start(&connection->setup->process, &options, callbacks, &outcome, error);
        connection->pause_us = outcome.pause_us;
        connection->coverage.patch_list = outcome.patch_list;
        if (connection->lacks_names) {
            clock_sleep(TIME_TO_START);
            if (connection->plan_count >= MOST_PLANS || !coverage_is_outdated(&connection->coverage))
                return false;
        } else if (!outcome.has_other_modules) {
            return is_attached && check_hooks(connection, error);
        }
    }
}

static bool admit_starting_program(struct connection *connection, struct error *error)
{
    if (!plan_hooks(connection, error)) {
        give_up_for_names(connection);
        close(connection->setup->offered_channel);
        return false;
    }
    if (!take_channel(connection, connection->setup->offered_channel, error))
        return false;
    coverage_patch_starting_program(&connection->coverage, connection->channel);
    bool is_hooked = check_hooks(connection, error);
    coverage_release_starting_program(connection->channel);
    return is_hooked;
}

/* It has its parent's hooks, and is not kept waiting. */
static bool admit_fork(struct connection *connection, struct error *error)
{
    if (!take_channel(connection, connection->setup->offered_channel, error))
        return false;
    coverage_init(&connection->coverage, &connection->setup->process, &connection->context->options->hooks);
    return check_hooks(connection, error);
}

bool connection_open(struct connection *connection, struct error *error)
{
    if (connection->setup->offered_channel < 0)
        return attach_to_process(connection, error);
    return connection->setup->is_from_start ? admit_starting_program(connection, error) : admit_fork(connection, error);
}

void connection_close(struct connection *connection)
{
    drop_channel(connection);
    coverage_deinit(&connection->coverage);
}
