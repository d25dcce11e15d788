/* The library's side of heapattach.h's mark and report calls. */
#pragma once

#include "inject/objects.h"

/* Sets or clears the pointer through which the object makes those calls, if it has one. */
void api_connect(const struct object *object, bool connected);
