// A sound service: threads share a bounded cache, and make replies of many sizes. Each line is a number of requests.
#include <condition_variable>
#include <iostream>
#include <list>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <sys/prctl.h>
#include <thread>
#include <vector>

namespace
{
constexpr unsigned THREADS = 8, SESSIONS = 3000;

std::mutex lock;
std::condition_variable changed;
long waiting, unfinished;
std::list<std::map<int, std::string>> sessions;

void serve(std::mt19937 &random)
{
    std::map<int, std::string> session;
    for (unsigned field = random() % 8; field-- > 0;)
        session[static_cast<int>(field)].assign(random() % 1000, 'x');
    std::vector<std::string> reply(random() % 20);
    for (std::string &part : reply)
        part.assign(random() % 500 == 0 ? random() % 2000000 : random() % 2000, 'y');
    const std::lock_guard<std::mutex> guard(lock);
    sessions.push_back(std::move(session));
    if (sessions.size() > SESSIONS)
        sessions.pop_front();
    if (--unfinished == 0)
        changed.notify_all();
}

void work(unsigned seed)
{
    for (std::mt19937 random(seed);; serve(random)) {
        std::unique_lock<std::mutex> guard(lock);
        changed.wait(guard, [] { return waiting > 0; });
        waiting--;
    }
}
} // namespace

int main()
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (unsigned seed = 0; seed < THREADS; seed++)
        std::thread(work, seed).detach();
    std::cout << "ready" << std::endl;
    for (long requests; std::cin >> requests; std::cout << "served" << std::endl) {
        std::unique_lock<std::mutex> guard(lock);
        waiting = unfinished = requests;
        changed.notify_all();
        changed.wait(guard, [] { return unfinished == 0; });
    }
    std::quick_exit(0);
}
