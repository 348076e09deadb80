/* sleepers THREADS: each does nothing but wake, ten times a second. In Python, they would queue for the GIL instead. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { INTERVAL_US = 100000, STACK = 1 << 18 };

static void *doze(void *first_nap)
{
	usleep((long)first_nap);
	for (;;)
		usleep(INTERVAL_US);
}

int main(int count, char **arguments)
{
	long threads = atol(arguments[1]);
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK);
	for (long each = 0; each < threads; each++)
		if (pthread_create(&thread, &attributes, doze, (void *)(each * INTERVAL_US / threads)))
			return 1;
	puts("ready");
	fflush(stdout);
	pause();
}
