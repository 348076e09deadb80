/* Two processes pass a byte back and forth. For each count on stdin, prints the nanoseconds per switch. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void)
{
	int there[2], back[2];
	long switches;
	char byte = 0;

	if (pipe(there) || pipe(back))
		return 1;
	if (!fork()) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
			;
		return 0;
	}
	while (scanf("%ld", &switches) == 1) {
		double start = now();

		for (long done = 0; done < switches; done += 2)
			if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
				return 1;
		printf("%.1f\n", (now() - start) / switches);
		fflush(stdout);
	}
	return 0;
}
