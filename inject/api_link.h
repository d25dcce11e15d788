/* A module that includes heapattach.h makes its calls through a pointer, which the library sets while it records. */
#pragma once

#include "inject/objects.h"

struct heapattach_calls;

void api_link_use(const struct heapattach_calls *calls);

/* Sets or clears the object's pointer, if it has one. */
void api_link_connect(const struct linked_object *object, bool connected);
