# Shallow stacks and a large live heap: groups generated words into nested hashes.
use strict;
use warnings;

$| = 1;
print "ready\n";
<STDIN>;
for my $round (1 .. 6) {
    my %groups;
    for my $number (1 .. 100_000) {
        my $word = sprintf '%x-%d', $number * 2654435761 % 2**32, $round;
        push @{ $groups{ substr $word, 0, 4 } }, { word => $word, parts => [ split /-/, $word ] };
    }
}
print "done\n";
