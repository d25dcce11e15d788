/* The library's side of heapattach.h's mark and report calls. */
#pragma once

/* Makes them the calls that modules get connected to. */
void api_install(void);
