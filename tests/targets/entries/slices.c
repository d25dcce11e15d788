/* Leaks GLib's list nodes in one function, while another makes GLib take most of its slabs. */
#include "tests/targets/hooking/common.h"

void *g_list_prepend(void *list, void *data);
void g_list_free(void *list);

FRAME static void *make_list(int length)
{
    void *list = NULL;
    while (length--)
        list = g_list_prepend(list, NULL);
    return list;
}

FRAME static void forget_list(void)
{
    KEEP(make_list(20));
}

static void work(void)
{
    for (int i = 0; i < 500; i++) {
        g_list_free(make_list(200));
        forget_list();
    }
}

int main(void)
{
    g_list_free(make_list(1));
    return serve(work);
}
