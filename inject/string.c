/* The library's own string functions. glibc's use vector registers, and a program may have replaced them. */
#include <stddef.h>

void *memmove(void *to, const void *from, size_t size)
{
    volatile char *out = to;
    const char *in = from;
    if ((const char *)to <= in) {
        for (size_t i = 0; i < size; i++)
            out[i] = in[i];
    } else {
        while (size--)
            out[size] = in[size];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
    return memmove(to, from, size);
}

void *memset(void *to, int byte, size_t size)
{
    for (volatile char *out = to; size--;)
        *out++ = (char)byte;
    return to;
}

int memcmp(const void *left, const void *right, size_t size)
{
    for (const unsigned char *a = left, *b = right; size--; a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}

size_t strnlen(const char *text, size_t limit)
{
    size_t length = 0;
    while (length < limit && text[length])
        length++;
    return length;
}

size_t strlen(const char *text)
{
    return strnlen(text, (size_t)-1 / 2);
}

int strncmp(const char *left, const char *right, size_t limit)
{
    for (; limit--; left++, right++)
        if (*left != *right || !*left)
            return (unsigned char)*left - (unsigned char)*right;
    return 0;
}

int strcmp(const char *left, const char *right)
{
    return strncmp(left, right, (size_t)-1 / 2);
}

char *stpcpy(char *to, const char *from)
{
    size_t length = strlen(from);
    return (char *)memmove(to, from, length + 1) + length;
}
