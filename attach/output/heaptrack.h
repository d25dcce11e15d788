/* heaptrack's interpreted format, with none of our extensions. */
#pragma once

/* Tells an export from a recording, which is not replaced without --force. */
#define HEAPTRACK_EXPORT_COMMENT "\n# exported by heapattach\n"
