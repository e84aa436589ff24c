/* A plugin of a later version of the ABI. */

#include <troupe/plugin.h>

const TroupePlugin troupe_plugin = {TROUPE_PLUGIN_ABI + 1, NULL, 1};
