/* Only preprocessed, to learn the signature that a set of headers gives a module. */
#include <ngx_config.h>
#include <ngx_core.h>

const char *serin_signature = NGX_MODULE_SIGNATURE;
